package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// ServeFlag makes kmsctl doctor call Serve.
const ServeFlag = "options-from-stdin"

// Result is what doctor found on one node, with no credential in it.
type Result struct {
	Node string `json:"node"`
	finding.Report
	// Error says why the node was not examined, or not in full.
	Error string `json:"error,omitempty"`
}

// A Runner runs kmsctl on a node. A nil error says that it exited with 0.
type Runner func(ctx context.Context, node string, args []string, stdin io.Reader, stdout, stderr io.Writer) error

// ExamineNodes examines every node at once.
func ExamineNodes(ctx context.Context, nodes []string, run Runner, o Options) []Result {
	o.EveryNode = true
	task := terminal.Begin(ctx, "testing nodes", len(nodes))
	defer task.End()
	results := make([]Result, len(nodes))
	var wg sync.WaitGroup
	for i, node := range nodes {
		wg.Go(func() {
			defer task.Add(1)
			var err error
			if results[i], err = ask(ctx, node, run, o); err != nil {
				results[i] = Result{Report: new(finding.Report).Redacted(), Error: err.Error()}
			}
			results[i].Node = node
		})
	}
	wg.Wait()
	return results
}

func ask(ctx context.Context, node string, run Runner, o Options) (result Result, err error) {
	request, err := json.Marshal(o)
	if err != nil {
		return result, err
	}
	var stdout, stderr bytes.Buffer
	if err := run(ctx, node, []string{"doctor", "--" + ServeFlag}, bytes.NewReader(request), &stdout, &stderr); err != nil {
		return result, errors.New(strings.TrimSuffix(err.Error()+": "+opener.Brief(stderr.String()), ": "))
	}
	if err := json.Unmarshal(stdout.Bytes(), &result); err != nil {
		return result, fmt.Errorf("its answer is not doctor's: %w", err)
	}
	return result, nil
}

// Serve is the node's side of ExamineNodes.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	var o Options
	if err := json.NewDecoder(in).Decode(&o); err != nil {
		return fmt.Errorf("--%s is for doctor's own use: %w", ServeFlag, err)
	}
	report, err := Examine(ctx, o)
	result := Result{Report: cmp.Or(report, new(finding.Report)).Redacted()}
	if err != nil {
		result.Error = err.Error()
	}
	return json.NewEncoder(out).Encode(result)
}
