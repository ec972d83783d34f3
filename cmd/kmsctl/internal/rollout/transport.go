package rollout

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// Transport carries a request to a node, and its answer back. It is safe for concurrent use.
type Transport interface {
	// Call returns an error that wraps ErrUnreachable if the same request may get through later.
	Call(ctx context.Context, name string, r node.Request) (node.Answer, error)
}

// ErrUnreachable says that a request or its answer was lost on the way.
var ErrUnreachable = errors.New("no connection")

// A refusal is a node's own answer, as opposed to a failure to reach it.
type refusal struct {
	error
	denied bool
}

// ErrDenied says that KMS refused a rehearsed plugin, which lacks a grant.
var ErrDenied = errors.New("access denied")

func (r refusal) Is(target error) bool { return r.denied && target == ErrDenied }

// ask has a node carry out a request, and follows it to its end. It tries again
// for as long as patience after the node was last heard of.
func ask(ctx context.Context, t Transport, name string, request node.Request, patience time.Duration) (node.Answer, error) {
	if !request.Action.IsQuick() {
		request.ID = rand.Text()
	}
	heard, tell, last := time.Now(), request.Progress, ""
	request.Progress = func(line string) {
		// A job that is followed again repeats its last line.
		if heard = time.Now(); line != "" && line != last && tell != nil {
			last = line
			tell(line)
		}
	}
	for {
		answer, err := t.Call(ctx, name, request)
		switch {
		case errors.Is(err, ErrUnreachable) && time.Since(heard) < patience && ctx.Err() == nil:
			if line := "trying again: " + err.Error(); line != last && tell != nil {
				last = line
				tell(line)
			}
			if err := cluster.Sleep(ctx, retryInterval); err != nil {
				return answer, err
			}
		case err != nil:
			return answer, fmt.Errorf("%s: %w", name, err)
		case answer.Error != "":
			return answer, refusal{fmt.Errorf("%s: %s", name, answer.Error), answer.Denied}
		case answer.Running:
			heard = time.Now()
		default:
			return answer, nil
		}
	}
}

const thisMachine = "this machine"

// ask carries out a request on a node or, for the name "", on this machine.
func (r *Rollout) ask(ctx context.Context, name string, request node.Request) (node.Answer, error) {
	if r.lock != nil && (request.Action == node.Read || request.Action == node.Prove) {
		var err error
		if request.Lease, err = r.API.Lease(ctx); err != nil {
			return node.Answer{}, err
		}
	}
	if name == "" {
		answer := r.Local(ctx, request)
		if answer.Error != "" {
			return answer, refusal{fmt.Errorf("%s: %s", thisMachine, answer.Error), answer.Denied}
		}
		return answer, nil
	}
	request.Progress = func(line string) { r.notef(name, "%s", line) }
	var patience time.Duration // a node that has never answered is a mistake, and no outage
	if _, known := r.reached.Load(name); known {
		if patience = r.Wait; !r.PlacesFiles() {
			patience = min(r.Wait, briefly) // the installer may have replaced it
		}
	}
	answer, err := ask(ctx, r.Transport, name, request, patience)
	if !errors.Is(err, ErrUnreachable) {
		r.reached.Store(name, true)
	}
	return answer, err
}

// askAll carries out a request on some nodes at once, and returns their answers in that order.
func (r *Rollout) askAll(ctx context.Context, names []string, request node.Request) ([]node.Answer, error) {
	answers, errs := make([]node.Answer, len(names)), make([]error, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() { answers[i], errs[i] = r.ask(ctx, name, request) })
	}
	wg.Wait()
	return answers, joinAlike(names, errs)
}

// joinAlike joins the errors of some nodes, and says once what several of them say.
func joinAlike(names []string, errs []error) error {
	var distinct []error
	var said []string
	for i, err := range errs {
		if err == nil {
			continue
		}
		text := strings.TrimPrefix(err.Error(), names[i])
		if same := slices.Index(said, text); same >= 0 {
			distinct[same] = fmt.Errorf("%w (also on %s)", distinct[same], names[i])
		} else {
			distinct, said = append(distinct, err), append(said, text)
		}
	}
	return errors.Join(distinct...)
}

// askOne carries out a request that any node can, or else this machine. The nodes take turns.
func (r *Rollout) askOne(ctx context.Context, request node.Request) (node.Answer, error) {
	names, err := r.names(ctx)
	if err != nil {
		return node.Answer{}, err
	}
	if len(names) == 0 {
		return r.ask(ctx, "", request)
	}
	r.turn++
	return r.ask(ctx, names[r.turn%len(names)], request)
}

// names returns the nodes, or none if they cannot be reached. An installer may have replaced them.
func (r *Rollout) names(ctx context.Context) ([]string, error) {
	if r.Transport == nil || len(r.Nodes) > 0 {
		return r.Nodes, nil
	}
	names, err := r.API.ControlPlane(ctx)
	if err == nil && len(names) == 0 {
		err = errors.New("no Node is labelled as the control plane's; give --nodes")
	}
	return names, err
}
