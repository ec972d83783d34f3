package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/shell"
)

func execute(out io.Writer, args ...string) error {
	cmd := root()
	cmd.SetOut(out)
	cmd.SetErr(out)
	cmd.SetArgs(args)
	return cmd.Execute()
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	if err := execute(&out, args...); err != nil {
		t.Fatalf("kmsctl %q: %v", args, err)
	}
	return out.String()
}

// commands returns cmd and all the commands under it.
func commands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if !child.Hidden {
			all = append(all, commands(child)...)
		}
	}
	return all
}

func words(cmd *cobra.Command) []string { return strings.Fields(cmd.CommandPath())[1:] }

func TestEveryCommandHasHelpWithExamples(t *testing.T) {
	for _, cmd := range commands(root()) {
		help := output(t, append(words(cmd), "--help")...)
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) || !strings.Contains(help, cmd.Example) {
			t.Errorf("%s lacks a summary or an example:\n%s", cmd.CommandPath(), help)
		}
		if strings.Contains(help, "[=true") || strings.Contains(help, "(default false)") {
			t.Errorf("%s shows a switch with a value:\n%s", cmd.CommandPath(), help)
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Usage == "" && !f.Hidden {
				t.Errorf("%s does not explain --%s", cmd.CommandPath(), f.Name)
			}
		})
	}
}

func TestExamplesUseRealFlags(t *testing.T) {
	for _, cmd := range commands(root()) {
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			example, ok := strings.CutPrefix(strings.TrimSpace(line), "kmsctl ")
			if !ok {
				continue
			}
			example, _, _ = strings.Cut(example, " | ")
			example, _, _ = strings.Cut(example, " >")
			words, err := shell.Fields(example, func(name string) string { return name })
			if err != nil {
				t.Fatalf("kmsctl %s: %v", example, err)
			}
			found, args, err := root().Find(words)
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err != nil {
				t.Errorf("kmsctl %s: %v", example, err)
			}
		}
	}
}

func TestCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if !strings.Contains(output(t, "completion", shell), cobra.ShellCompRequestCmd) {
			t.Errorf("the script for %s never asks kmsctl", shell)
		}
	}
	offers := func(want string, typed ...string) {
		t.Helper()
		got := strings.Fields(output(t, append([]string{cobra.ShellCompNoDescRequestCmd}, typed...)...))
		if !slices.Contains(got, want) {
			t.Errorf("after %q: %s is not among %q", typed, want, got)
		}
	}
	for _, cmd := range commands(root())[1:] {
		offers(cmd.Name(), append(words(cmd.Parent()), "")...)
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !f.Hidden {
				offers("--"+f.Name, append(words(cmd), "--"+f.Name[:1])...)
			}
		})
	}
	offers("envelope", "generate", "pod", "--format", "")
	offers("v1beta1", "generate", "cluster-api", "--cluster-api-version", "")
	offers("json", "check", "-o", "")
}

func TestNoColourOffATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm-256color")
	t.Setenv("NO_COLOR", "")
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()

	// A pass, a warning and an error, written to a real file.
	for _, c := range []struct {
		command string
		fails   bool
	}{
		{"generate kubeadm --kubernetes-version 1.28 --image example.com/plugin:v1 --out DIR " +
			"--key arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab", false},
		{"check DIR --kubernetes-version 1.24", false},
		{"check DIR", false},
		{"check DIR --kubernetes-version 1.29", true},
	} {
		args := strings.Fields(c.command)
		args[slices.Index(args, "DIR")] = dir
		if err := execute(log, args...); (err != nil) != c.fails {
			t.Errorf("kmsctl %s: %v", c.command, err)
		}
	}
	text, err := os.ReadFile(log.Name())
	if err != nil || !bytes.Contains(text, []byte("kms-v1-disabled")) || bytes.ContainsRune(text, '\x1b') {
		t.Errorf("%v in:\n%q", err, text)
	}
}
