// Package frameworks holds recipes, meant to be copied, that put Latchkey's
// middleware on gin and echo routes.
package frameworks
