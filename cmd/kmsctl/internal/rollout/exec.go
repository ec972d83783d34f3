package rollout

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"mvdan.cc/sh/v3/shell"
	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

const (
	placeholder = "{node}"
	// maxRequest and pieceSize keep a script well within the 64 KB of an SSM command.
	maxRequest = 40_000
	pieceSize  = 28_000
	// A command that has printed nothing may be asking for a password, or be one
	// that prints only at its end, as SSM does. It has between these.
	minQuiet, maxQuiet = 30 * time.Second, 3 * time.Minute

	// All but the program's name travels as base64, so nothing in a request is a
	// command. sudo leaves these folders out of PATH on some systems.
	script = "PATH=$PATH:/usr/local/bin:/opt/bin\n%s rollout --" + node.Flag + " <<'END_OF_REQUEST'\n%sEND_OF_REQUEST\necho \"kmsctl-status $?\"\n"
)

// statusLine shows that the script ran to its end.
var statusLine = regexp.MustCompile(`kmsctl-status (\d+)`)

// Exec is the Transport of a command that runs a script from its standard input.
type Exec struct {
	words   []string
	program string
	quiet   time.Duration

	// firstLogin is held until a node first answers, so that no two prompts overprint.
	firstLogin sync.Mutex
	loggedIn   sync.Map
}

// NewExec splits a command into words as a shell would. No shell runs it, so a
// node's name stays within its word. kmsctl is that program's name on the nodes,
// and wait is how long a node may take.
func NewExec(command, kmsctl string, wait time.Duration) (*Exec, error) {
	words, err := shell.Fields(command, nil)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--exec is one command, without pipes or redirections (%w); put any more in a script", err)
	case len(words) == 0:
		return nil, errors.New("--exec is empty; give a command such as 'ssh {node} sudo sh -s'")
	}
	program, err := syntax.Quote(kmsctl, syntax.LangPOSIX)
	if err != nil {
		return nil, fmt.Errorf("--node-kmsctl: %w", err)
	}
	return &Exec{words: words, program: program, quiet: min(max(wait, minQuiet), maxQuiet)}, nil
}

// NamesNode reports whether the command differs from node to node.
func (e *Exec) NamesNode() bool {
	return slices.ContainsFunc(e.words, func(word string) bool { return strings.Contains(word, placeholder) })
}

// Call implements Transport. A plan that is too large for one script goes ahead in pieces, once.
func (e *Exec) Call(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	if strings.HasPrefix(name, "-") {
		return node.Answer{}, hopeless{errors.New("a node's name may not start with a dash, which would make it a flag")}
	}
	r.Hold = e.quiet * 2 / 3
	packed, err := node.Pack(r)
	if err != nil {
		return node.Answer{}, err
	}
	if len(packed) <= maxRequest {
		return e.send(ctx, name, r)
	}
	r, pieces, err := node.Split(r, pieceSize)
	if err != nil {
		return node.Answer{}, err
	}
	answer, err := e.send(ctx, name, r)
	if err != nil || !answer.LacksPlan {
		return answer, err
	}
	for _, piece := range pieces {
		if answer, err := e.send(ctx, name, piece); err != nil || answer.Error != "" {
			return answer, err
		}
	}
	if answer, err = e.send(ctx, name, r); answer.LacksPlan {
		err = errors.New("the plan did not arrive whole; see that /run has room, and that --exec always reaches the same machine")
	}
	return answer, err
}

// send runs the command once.
func (e *Exec) send(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	packed, err := node.Pack(r)
	if err != nil {
		return node.Answer{}, err
	}
	loggedIn := func() {}
	if _, known := e.loggedIn.Load(name); !known {
		e.firstLogin.Lock()
		loggedIn = sync.OnceFunc(e.firstLogin.Unlock)
		defer loggedIn()
	}
	var words []string
	for _, word := range e.words {
		words = append(words, strings.ReplaceAll(word, placeholder, name))
	}
	progress := func(line string) {
		e.loggedIn.Store(name, true)
		loggedIn()
		if r.Progress != nil {
			r.Progress(line)
		}
	}
	var stdout, stderr bytes.Buffer
	got := listen(ctx, e.quiet, progress, func(ctx context.Context, output io.Writer) error {
		cmd := exec.CommandContext(ctx, words[0], words[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(fmt.Sprintf(script, e.program, packed)), io.MultiWriter(&stdout, output), &stderr
		cmd.WaitDelay = time.Second // ssh may leave a master process that keeps the pipes
		if err := cmd.Start(); err != nil {
			return hopeless{fmt.Errorf("--exec: %w", err)}
		}
		return cmd.Wait()
	})
	switch {
	case got.missing == nil:
		return got.answer, nil
	case errors.As(got.failure, new(hopeless)):
		return got.answer, got.failure
	}
	return got.answer, explain(got.heard, got.failure, stdout.String(), stderr.String())
}

// explain says why a command gave no answer. heard says that kmsctl had begun to.
func explain(heard bool, failure error, stdout, stderr string) error {
	if !heard {
		stderr = cmp.Or(stderr, statusLine.ReplaceAllString(stdout, ""))
	}
	said := strings.Join(strings.Fields(stderr), " ")
	said = cmp.Or(said[max(0, len(said)-400):], fmt.Sprint(cmp.Or(failure, errors.New("it printed nothing"))))
	status := statusLine.FindStringSubmatch(stdout)
	switch {
	case errors.Is(failure, errSilent):
		return fmt.Errorf("%w through --exec: %w", ErrUnreachable, errSilent)
	case status == nil && heard:
		return fmt.Errorf("%w: --exec ended before the answer: %s", ErrUnreachable, said)
	case status == nil:
		return fmt.Errorf("%w: --exec did not run the script (%s); it must reach the node and run its standard input as root, with no password for sudo", ErrUnreachable, said)
	case heard:
		return fmt.Errorf("kmsctl's answer did not arrive whole (%s); --exec must print all of the script's output", said)
	case status[1] == "126" || status[1] == "127":
		return fmt.Errorf("kmsctl cannot be run there (%s); install it, name it with --node-kmsctl, or use --node-image", said)
	}
	return fmt.Errorf("its kmsctl did not take the request (%s); the node needs this release of kmsctl", said)
}
