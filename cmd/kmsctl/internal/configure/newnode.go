package configure

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

// stragglerTime is how long the other nodes have once one has answered. The
// node that needs the files may already be among them, and down.
const stragglerTime = 20 * time.Second

// NewNodeFiles returns what a new control-plane node needs, as the present ones have it.
func NewNodeFiles(ctx context.Context, o *rollout.Options, withSecrets bool) ([]node.Copy, error) {
	record, err := o.Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	if record != nil {
		return nil, fmt.Errorf("%s, so the nodes' files may differ; finish it first, with the command that began it", describe(record))
	}
	if err := o.UsePods(ctx, ""); err != nil {
		return nil, err
	}
	names, err := o.NodeNames(ctx)
	if err != nil {
		return nil, err
	}
	answers, errs := askEach(ctx, o, names, node.Request{Action: node.JoinFiles, WithSecrets: withSecrets})
	first := -1
	for i, err := range errs {
		switch {
		case err != nil:
		case first < 0:
			first = i
		case !reflect.DeepEqual(answers[i].Files, answers[first].Files):
			return nil, fmt.Errorf("%s and %s have different files; run 'kmsctl doctor' to see which is right, and name that one with --nodes", names[first], names[i])
		}
	}
	if first < 0 {
		return nil, errors.Join(errs...)
	}
	for _, err := range errs {
		if err != nil {
			o.Warn("passed over " + err.Error())
		}
	}
	for _, caveat := range answers[first].Caveats {
		o.Warn(caveat)
	}
	return answers[first].Files, refuseWithheld(answers[first].Files)
}

func askEach(ctx context.Context, o *rollout.Options, names []string, request node.Request) ([]node.Answer, []error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	answers, errs := make([]node.Answer, len(names)), make([]error, len(names))
	var asking sync.WaitGroup
	for i, name := range names {
		asking.Go(func() {
			one, err := o.Ask(ctx, []string{name}, request)
			if answers[i], errs[i] = one[0], err; err == nil {
				time.AfterFunc(stragglerTime, func() { cancel(errors.New("it does not answer")) })
			}
		})
	}
	asking.Wait()
	return answers, errs
}

func refuseWithheld(files []node.Copy) error {
	var withheld []string
	for _, f := range files {
		if f.Redacted {
			withheld = append(withheld, f.Path)
		}
	}
	if len(withheld) == 0 {
		return nil
	}
	return fmt.Errorf("a local key or a credential is in %s, so nothing was written; to copy it, give --exec and --with-secrets", strings.Join(withheld, " and "))
}

// WriteTar writes the files with their owners and modes, at their paths from the root.
func WriteTar(out io.Writer, files []node.Copy) error {
	archive := tar.NewWriter(out)
	// A time in the past keeps tar quiet on a node whose clock is behind.
	modified := time.Now().Add(-time.Hour)
	for _, f := range files {
		header := &tar.Header{
			Typeflag: tar.TypeReg, Name: strings.TrimPrefix(f.Path, "/"), Size: int64(len(f.Data)),
			Mode: int64(f.Mode.Perm()), Uid: f.UID, Gid: f.GID, ModTime: modified,
		}
		if f.Mode.IsDir() {
			header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.Data); err != nil {
			return err
		}
	}
	return archive.Close()
}
