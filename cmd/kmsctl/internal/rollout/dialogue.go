package rollout

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// A dialogue tells the user of progress on standard error, and asks there.
type dialogue struct {
	ctx context.Context
	in  *bufio.Reader
	out io.Writer
	yes bool

	mu     sync.Mutex
	warned map[string]bool
	// doing is the last line of progress, and began its time. said is when anything was last printed.
	doing       string
	began, said time.Time
}

// quietLimit is the longest that a run says nothing.
const quietLimit = 20 * time.Second

func newDialogue(cmd *cobra.Command, yes bool) *dialogue {
	return &dialogue{ctx: cmd.Context(), in: bufio.NewReader(cmd.InOrStdin()), out: cmd.ErrOrStderr(), yes: yes, warned: map[string]bool{}}
}

func (d *dialogue) note(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.doing, d.began = line, time.Now()
	d.say(line)
}

// mention prints a line that does not change what the run is doing.
func (d *dialogue) mention(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.say(line)
}

func (d *dialogue) say(line string) {
	d.said = time.Now()
	fmt.Fprintln(d.out, d.said.Format(time.TimeOnly), terminal.Printable(line))
}

// keepTalking repeats the last line of progress whenever the run has been quiet, until stop is called.
func (d *dialogue) keepTalking() (stop func()) {
	ctx, cancel := context.WithCancel(d.ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for cluster.Sleep(ctx, time.Second) == nil {
			d.mu.Lock()
			if d.doing != "" && time.Since(d.said) >= quietLimit {
				d.say(fmt.Sprintf("%s (%s so far)", d.doing, time.Since(d.began).Round(time.Second)))
			}
			d.mu.Unlock()
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// warn says each thing once, however many stages meet it.
func (d *dialogue) warn(line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.warned[line] {
		d.warned[line] = true
		terminal.Warn(d.out, line)
	}
}

func (d *dialogue) ask(question string) bool {
	d.mu.Lock() // nothing prints over the question
	defer d.mu.Unlock()
	defer func() { d.doing = "" }()
	fmt.Fprint(d.out, terminal.Printable(question)+" [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := d.in.ReadString('\n') // no answer is a no
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-d.ctx.Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(d.out)
	}
	line = strings.ToLower(strings.TrimSpace(line))
	return line == "y" || line == "yes"
}

func (d *dialogue) confirm(question string) error {
	if d.yes || d.ask(question) {
		return nil
	}
	return errors.New("nothing was changed; answer y, or give --yes")
}

func (d *dialogue) offer(question string) bool { return !d.yes && d.ask(question) }
