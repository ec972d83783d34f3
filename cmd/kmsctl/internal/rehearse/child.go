package rehearse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
	"github.com/aws-encryption-provider/aws-encryption-provider/plugin"
)

// childJob is a plugin for a child process to be.
type childJob struct {
	Args []string
	// KEKFile and RecipientsFile stand for the flags' files. One that is empty is not read.
	KEKFile, RecipientsFile string
	// Dir is for the sockets. The child removes it, since the parent may have been killed.
	Dir string
}

func (j childJob) socket(i int) string { return filepath.Join(j.Dir, strconv.Itoa(i)+".sock") }

var childPlugin = NewRole("kmsctl-rehearsal", func(ctx context.Context, job childJob) (struct{}, error) {
	defer os.RemoveAll(job.Dir)
	return struct{}{}, serve(ctx, job)
})

// serve is the daemon, without its health port and its log.
func serve(ctx context.Context, job childJob) error {
	settings, _ := config.Parse(job.Args) // the parent has judged them
	settings.KEKFile, settings.RecoveryRecipientsFile = job.KEKFile, job.RecipientsFile
	files, problems := setup.ReadFiles(settings)
	if len(problems) > 0 {
		return problems
	}
	log, metrics := slog.New(slog.DiscardHandler), plugin.NewMetrics(nil)
	sockets, ctx := errgroup.WithContext(ctx)
	for i, key := range settings.Keys {
		client, err := awskms.New(setup.AWS(settings, key))
		if err != nil {
			return err
		}
		defer client.Close()
		ring, err := keyring.New(client, setup.Keyring(settings, key, files))
		if err != nil {
			return err
		}
		listener, err := plugin.Listen(job.socket(i), plugin.SocketOptions{Mode: 0o600, GID: -1, Logger: log})
		if err != nil {
			return err
		}
		defer listener.Close()
		go ring.Run(ctx)
		sockets.Go(func() error {
			return plugin.Serve(ctx, listener, ring, plugin.Options{
				Key: key.Name.String(), StopWritesWhenRevoked: settings.StopWritesWhenRevoked, Logger: log, Metrics: metrics,
			})
		})
	}
	return sockets.Wait()
}

// StartFlags rehearses the daemon's flags in a child process, under env, or under
// this process's environment if that is nil. The files of --kek-file and
// --recovery-recipients-file are not read, since they need not be on this machine.
// They bear on the key id of what is written, and never on what opens.
func StartFlags(ctx context.Context, args, env []string) (*Rehearsal, error) {
	settings, err := config.Parse(args)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, key := range settings.Keys {
		names = append(names, key.Socket)
	}
	r := newRehearsal()
	dir, err := r.tempDir()
	if err == nil {
		err = r.startChild(ctx, childJob{Args: args, Dir: dir}, env, names)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the plugin would not start: %w", err), r.Close())
	}
	return r, nil
}

// startAsChild rehearses a plugin of a node whose kubelet and systemd are out of reach.
func (r *Rehearsal) startAsChild(ctx context.Context, stage StagedNode, p *deployment.Plugin) error {
	if len(p.Problems) > 0 {
		return p.Problems
	}
	dir, err := r.tempDir()
	if err != nil {
		return err
	}
	// here returns where a file of this machine will be in the stage.
	here := func(file string) string {
		copied, _, copyErr := stage.copyIfChanged(file, dir)
		err = cmp.Or(err, copyErr)
		return copied
	}
	named := func(file string) string {
		if onHost, ok := nodefs.OnHost(p.Process, file); ok {
			return here(stage.Tree.Real(onHost))
		} else if file != "" {
			err = cmp.Or(err, fmt.Errorf("no mount shows it a file of the host at %s", file))
		}
		return ""
	}
	job := childJob{Args: r.arguments(p), KEKFile: named(p.Config.KEKFile), RecipientsFile: named(p.Config.RecoveryRecipientsFile), Dir: dir}
	var report finding.Report
	env := stage.Tree.PluginEnvironment(p, &report)
	r.Caveats = append(r.Caveats, report.Notes...)
	for i, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		env[i] = name + "=" + here(value)
	}
	if err != nil {
		return err
	}
	var names []string
	for _, socket := range p.Sockets {
		names = append(names, stage.pathHere(socket))
	}
	return r.startChild(ctx, job, env, names)
}

func (r *Rehearsal) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", nodefs.RehearsalPrefix)
	if err == nil {
		r.stops = append(r.stops, func(context.Context) error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// startChild returns once the child serves. names holds the socket of each key, or "" for one that cannot be reached.
func (r *Rehearsal) startChild(ctx context.Context, job childJob, env, names []string) error {
	settings, _ := config.Parse(job.Args)
	var spares []string
	for i, name := range names {
		if spares = append(spares, job.socket(i)); name != "" {
			r.sockets[canonical(name)] = spareSocket{job.socket(i), settings.Keys[i].Name.String()}
		}
	}
	life, stop := context.WithCancel(context.Background())
	running, ended := context.WithCancelCause(context.Background())
	go func() {
		_, err := childPlugin.Run(life, env, job)
		ended(err)
	}()
	r.stops = append(r.stops, func(context.Context) error {
		stop()
		<-running.Done()
		return nil
	})
	return await(ctx, spares, func(context.Context) (string, error) { return "a child process", context.Cause(running) }, nil)
}
