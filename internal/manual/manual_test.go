package manual

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../.."

// files returns the text of every file in the repository with that extension.
func files(t *testing.T, ext string) map[string]string {
	found := map[string]string{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = string(text)
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("%d %s files: %v", len(found), ext, err)
	}
	return found
}

func squeeze(s string) string { return strings.Join(strings.Fields(s), " ") }

func TestCodeInTheManualIsCodeThatCompiles(t *testing.T) {
	var all strings.Builder
	for _, text := range files(t, ".go") {
		all.WriteString(squeeze(text))
	}
	for page, text := range files(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(all.String(), squeeze(block[1])) {
				t.Errorf("%s has code that is in no Go file:\n%s", page, block[1])
			}
		}
		for _, name := range regexp.MustCompile(`\b(Test|Fuzz|Benchmark)[A-Z]\w+`).FindAllString(text, -1) {
			if !strings.Contains(all.String(), "func "+name+"(") {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for page, text := range files(t, ".md") {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`).FindAllStringSubmatch(prose, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
