package keygen

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/recovery"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/cli"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestPairWorks(t *testing.T) {
	for label, args := range map[string][]string{"AGE-SECRET-KEY-PQ-1": nil, "AGE-SECRET-KEY-1": {"--type", "x25519"}} {
		t.Chdir(t.TempDir())
		if out, err := cli.Run(t.Context(), Command(), args...); err != nil || strings.Contains(out, "AGE-SECRET") {
			t.Fatalf("%v\n%s", err, out)
		}
		text, _ := os.ReadFile("recovery-identity.txt")
		if info, err := os.Stat("recovery-identity.txt"); err != nil || info.Mode() != 0o600 || !bytes.Contains(text, []byte(label)) {
			t.Fatalf("want %s in a file of mode 0600: %v, %v", label, info, err)
		}
		recipients, err := recovery.Load("recovery-recipients.txt")
		must.Do(t, err)
		identities, err := opener.LoadIdentities([]string{"recovery-identity.txt"})
		must.Do(t, err)
		annotations, _ := recipients.Annotations([]byte("seed"))
		if seed, err := identities.DataKey(annotations[recovery.Annotation]); string(seed) != "seed" {
			t.Errorf("opened %q: %v", seed, err)
		}
	}
}

func TestRefusalsLeaveNoTrace(t *testing.T) {
	t.Chdir(t.TempDir())
	must.Do(t, os.WriteFile("old", []byte("precious"), 0o600))
	for args, want := range map[string]string{
		"--identity old":                "already exists",
		"--recipients old":              "already exists",
		"--recipients none/r":           "no such file",
		"--identity a --recipients ./a": "different files",
		"--identity -":                  "must name files",
		"--type rsa":                    "hybrid or x25519",
	} {
		if _, err := cli.Run(t.Context(), Command(), strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
		files, _ := os.ReadDir(".")
		if old, _ := os.ReadFile("old"); len(files) != 1 || string(old) != "precious" {
			t.Fatalf("%s: left %v, and %q in the old file", args, files, old)
		}
	}
}

func TestFilesOfTwoPairsAreNoPair(t *testing.T) {
	t.Chdir(t.TempDir())
	must.Do(t, errors.Join(writePair("x25519", "a.key", "a.pub"), writePair("x25519", "b.key", "b.pub")))
	if tryPair("a.key", "b.pub") == nil {
		t.Error("one pair's identity passes with another's recipient")
	}
}
