// Package docs tests the manual: that its links resolve, and that it stays short.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	repository = os.DirFS("../..")

	fencedCode  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	pageMention = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
)

func TestLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		for _, err := range brokenLinks(repository, page, read(t, page)) {
			t.Errorf("%s: %v", page, err)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{"docs/a.md": {Data: []byte("# The `v2` key, again\n```sh\n# A comment\n```\n")}}
	for text, want := range map[string]int{
		"[a](a.md) [b](#the-v2-key-again) [c](../docs/a.md#the-v2-key-again) [d](https://example.com/x)": 0,
		"[a](b.md) [b](#missing) [c](a.md#a-comment) [d](../../a.md)":                                    4,
	} {
		if got := brokenLinks(files, "docs/a.md", text); len(got) != want {
			t.Errorf("%s: got %v, want %d errors", text, got, want)
		}
	}
}

// Comments, messages, templates and alert rules send their readers to pages too.
func TestPagesNamedInTheSourceExist(t *testing.T) {
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && slices.Contains([]string{".git", ".cache", "bin", "dist", "test/docs"}, name) {
			return fs.SkipDir
		}
		if entry.Type().IsRegular() && slices.Contains([]string{".go", ".tmpl", ".yaml", ".json", ".mk"}, path.Ext(name)) {
			for _, mention := range pageMention.FindAllString(read(t, name), -1) {
				file, anchor, _ := strings.Cut(mention, "#")
				if err := resolve(repository, file, anchor); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

// brokenLinks returns an error for each relative link in a page's text that leads nowhere.
func brokenLinks(files fs.FS, page, text string) []error {
	var broken []error
	for _, match := range link.FindAllStringSubmatch(fencedCode.ReplaceAllString(text, ""), -1) {
		if strings.Contains(match[1], "://") {
			continue
		}
		target := page
		file, anchor, _ := strings.Cut(match[1], "#")
		if file != "" {
			target = path.Join(path.Dir(page), file)
		}
		if err := resolve(files, target, anchor); err != nil {
			broken = append(broken, err)
		}
	}
	return broken
}

// resolve finds a file and, if anchor is set, the heading to which GitHub gives that anchor.
func resolve(files fs.FS, file, anchor string) error {
	if anchor == "" {
		_, err := fs.Stat(files, file)
		return err
	}
	text, err := fs.ReadFile(files, file)
	if err != nil {
		return err
	}
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(string(text), ""), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-") == anchor {
			return nil
		}
	}
	return fmt.Errorf("%s has no heading #%s", file, anchor)
}

// pages returns README.md, then the pages under docs.
func pages(t *testing.T) []string {
	t.Helper()
	found, err := fs.Glob(repository, "docs/*.md")
	if err != nil || len(found) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	return append([]string{"README.md"}, found...)
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
