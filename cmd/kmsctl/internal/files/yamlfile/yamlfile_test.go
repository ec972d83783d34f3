package yamlfile

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func parseOne(t *testing.T, text string) Node {
	t.Helper()
	docs, err := Parse("f", []byte(text))
	if err != nil || len(docs) != 1 {
		t.Fatalf("%d documents, %v", len(docs), err)
	}
	return docs[0]
}

func TestMergeKeys(t *testing.T) {
	doc := parseOne(t, "a: &a {x: a, y: a}\nb: &b {x: b, y: b, z: b}\nc:\n  y: own\n  <<: [*a, *b]\n").Get("c")
	for name, want := range map[string]string{"x": "a", "y": "own", "z": "b"} {
		if got := doc.Get(name).Text(); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if len(doc.Fields()) != 3 {
		t.Errorf("fields: %v", doc.Fields())
	}
}

func TestBooleansAreThoseOfKubernetes(t *testing.T) {
	for text, want := range map[string]bool{"true": true, "True": true, "yes": true, "on": true, "no": false, `"true"`: false, "'yes'": false, "1": false} {
		if got := parseOne(t, "a: "+text).Get("a").True(); got != want {
			t.Errorf("%s is %v", text, got)
		}
	}
}

func TestLinesOfEmbeddedFiles(t *testing.T) {
	outer := parseOne(t, "literal: |\n  a: 1\n\n  b: 2\nquoted: \"a: 1\\n\\nb: 2\"\nnext:\n  |\n  b: 2\n")
	for name, want := range map[string]int{"literal": 4, "quoted": 5, "next": 8} {
		content := outer.Get(name)
		docs, err := content.ParseEmbedded([]byte(content.Text()))
		if err != nil || docs[0].Get("b").Pos() != (Pos{"f", want}) {
			t.Errorf("%s: %v, %v; want line %d", name, docs[0].Get("b").Pos(), err, want)
		}
	}
}

func TestLinesOfJSON(t *testing.T) {
	doc := parseOne(t, "{\n\t\"a\": [\n\t\t1,\n\t\t\"\\ud83d\\ude00\\/\"\n\t]\n}")
	if item := doc.Get("a").Items()[1]; item.Pos().Line != 4 || item.Text() != "😀/" {
		t.Errorf("%q at %s", item.Text(), item.Pos())
	}
}

func TestErrorsHaveTheirLine(t *testing.T) {
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 9 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for text, want := range map[string]string{
		"a: b: c":                               "f:1: not valid YAML",
		"a:\n  b: 1\n  c: 2\n  d: 3\n e: 4\n":   "f:5: not valid YAML",
		"a:\n  - 1\n  - 2\n  - 3\n  b: 1\nc: 1": "f:5: not valid YAML",
		"a: 1\n---\nb:\n\tc: 1\n":               "f:4: not valid YAML",
		"a: 1\nb: *gone\n":                      "f:2: not valid YAML: a value starts with *",
		"a: 1\n# caf\xe9\n":                     "f:2: not valid text: a character",
		"{\n\"a\": 1\n\"b\": 2\n}":              "f:3: not valid JSON",
		"```yaml\na: 1\n```":                    "f:1: not valid YAML: a Markdown code fence",
		"a: 1\nb:\u00a02\nc: 3":                 "f:2: not valid YAML: a no-break space",
		"a: &a [*a]":                            "deeper than",
		strings.Repeat(`{"a":`, 200):            "deeper than",
		strings.Repeat("- ", 200) + "x":         "deeper than",
		laughs:                                  "once aliases are expanded",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"a: &a {b: [1, yes, ~]}\n<<: *a\n---\nspec: {containers: [{name: 1}]}", `{"spec": {"hostNetwork": true}} {"a": "\/"}`, "\xff\xfea\x00:\x00", "? [a]\n: |\n  b: c",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, err := Parse("f", data)
		if broken, ok := errors.AsType[*Error](err); err != nil && (!ok || broken.Pos.Line < 1) {
			t.Fatalf("an error with no line: %v", err)
		}
		for _, doc := range docs {
			for _, flaw := range doc.Flaws(reflect.TypeFor[corev1.Pod](), "") {
				if flaw.Pos.Line < 1 {
					t.Fatalf("a flaw with no line: %+v", flaw)
				}
			}
		}
	})
}
