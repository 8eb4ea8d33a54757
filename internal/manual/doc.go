// Package manual has the tests that keep the README and docs/ true: their
// code, their links, the tests that they name, and how to install the module.
package manual
