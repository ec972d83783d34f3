package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	defaultWait = 5 * time.Minute
	// applyWait is the default for an installer, which may replace three machines in turn.
	applyWait = time.Hour
	// configName is the EncryptionConfiguration's name in a stage's folder.
	configName = "encryption-config.yaml"
)

// Options are the flags of a command that carries a plan out. Call AddFlags, SetUp, Run and Close.
type Options struct {
	Rollout
	// Root holds this machine's file system, for a proof that is made here.
	Root string
	Yes  bool

	api                   Cluster
	nodeImage             string
	exec, kmsctl, apply   string
	beforeNode, afterNode string
	output                terminal.Format
	user                  *dialogue
}

// Task is what to carry out.
type Task struct {
	Plan *plan.Plan
	// Dir is the plan's folder. A plan whose files rollout places itself needs none.
	Dir string
	// Restart has each node restart its plugin and kube-apiserver, once it has the last stage.
	Restart bool

	// clusterFlags name the cluster, in a command that the report prints.
	clusterFlags string
	// NarrowPolicy stands in for that file of the folder, if there is no Dir.
	NarrowPolicy []byte
}

func (t Task) hasNarrowPolicy() bool {
	_, err := os.Stat(filepath.Join(t.Dir, plan.NarrowPolicyFile))
	return t.Dir != "" && err == nil
}

// AddReachFlags adds the flags that say how to reach the cluster and its nodes.
func (o *Options) AddReachFlags(cmd *cobra.Command) {
	o.api.AddFlags(cmd)
	f := cmd.Flags()
	f.StringVar(&o.exec, "exec", "", "`command` that runs a script from its standard input, as root, on {node}")
	f.StringSliceVar(&o.Nodes, "nodes", nil, "`names` for {node}, of every node with an API server (default the control plane's Nodes)")
	f.StringVar(&o.kmsctl, "node-kmsctl", "kmsctl", "`path` of kmsctl on the nodes, for --exec")
	pod.AddFlag(cmd, &o.nodeImage)
}

// AddFlags adds those of AddReachFlags, and the flags of a change that rollout places itself.
func (o *Options) AddFlags(cmd *cobra.Command) {
	o.AddReachFlags(cmd)
	o.output.AddFlag(cmd)
	f := cmd.Flags()
	f.BoolVarP(&o.Yes, "yes", "y", false, "ask nothing")
	f.BoolVar(&o.DryRun, "dry-run", false, "show the plan, rehearse it, and change nothing")
	f.BoolVar(&o.HaveBackup, "have-backup", false, "say that you have saved etcd and the configuration")
	f.BoolVar(&o.KeepBackup, "keep-backup", false, "leave the backup on its node once the change is proven; it holds any plaintext or local key")
	f.BoolVar(&o.ClearHistory, "clear-history", false, "compact and defragment etcd at the end, which removes old plaintext")
	f.StringVar(&o.beforeNode, "before-node", "", "shell `command` to run here before $NODE changes, such as to drain it")
	f.StringVar(&o.afterNode, "after-node", "", "shell `command` to run here once $NODE serves again")
	f.DurationVar(&o.Wait, "wait", 0, "how long a node or an installer may take (default 5m, or 1h with --apply)")
	f.BoolVar(&o.api.AllowChanges, "allow-admission-changes", false, "rewrite objects even if a mutating webhook or policy changes them")
	o.api.AddQuotaFlag(cmd)
	f.StringSliceVar(&o.Etcd.Endpoints, "etcd-endpoints", nil, "`URLs` of etcd, from where the proof is made (default kube-apiserver's)")
	f.StringVar(&o.Etcd.CAFile, "etcd-cacert", "", "`file` there of etcd's CA")
	f.StringVar(&o.Etcd.CertFile, "etcd-cert", "", "`file` there of the client certificate")
	f.StringVar(&o.Etcd.KeyFile, "etcd-key", "", "`file` there of its key")
	f.StringVar(&o.EtcdPrefix, "etcd-prefix", "", "kube-apiserver's `prefix` in etcd")
}

// AddInstallerFlags adds the flags for nodes that something else changes.
func (o *Options) AddInstallerFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&o.apply, "apply", "", "shell `command` that has an installer put the folder $STAGE_DIR on every node")
	f.IntVar(&o.Placed, "placed", 0, "say that every node runs this `stage`, where the API cannot show it")
}

// SetUp checks the flags. It makes a Transport of --exec or --node-image.
func (o *Options) SetUp(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	o.Nodes = usertext.TidyList(o.Nodes)
	switch distinct := slices.Compact(slices.Sorted(slices.Values(o.Nodes))); {
	case given("nodes") && len(o.Nodes) == 0, given("apply") && o.apply == "":
		return errors.New("--nodes or --apply is empty; give a value, or leave the flag out")
	case given("before-node") && o.beforeNode == "", given("after-node") && o.afterNode == "":
		return errors.New("--before-node or --after-node is empty; give a command, or leave the flag out")
	case given("exec") && given(pod.Flag):
		return errors.New("--exec and --node-image are two ways to reach the nodes; give one")
	case len(distinct) < len(o.Nodes):
		return errors.New("--nodes names a node twice; name each once")
	case given("wait") && o.Wait <= 0:
		return errors.New("--wait must be more than 0, such as 10m")
	}
	if !given("wait") {
		if o.Wait = defaultWait; o.apply != "" {
			o.Wait = applyWait
		}
	}
	if given("exec") {
		command, err := NewExec(o.exec, o.kmsctl, o.Wait)
		if err != nil {
			return err
		}
		if !command.NamesNode() && len(o.Nodes) > 1 {
			return errors.New("--exec has no {node}, so it would reach the same machine for each of --nodes")
		}
		o.Transport = command
	}
	if given(pod.Flag) {
		o.Transport = &podTransport{image: o.nodeImage, api: &o.api}
	}
	o.user = newDialogue(cmd, o.Yes)
	o.Note, o.Warn, o.Confirm, o.Offer = o.user.note, o.user.warn, o.user.confirm, o.user.offer
	o.BeforeNode, o.AfterNode = hookOf(o.beforeNode, cmd.ErrOrStderr()), hookOf(o.afterNode, cmd.ErrOrStderr())
	o.api.Note, o.api.Warn = o.user.mention, o.Warn
	// A server that is down, and on none of the nodes, would come back unable to read.
	o.api.MissStopped = o.apply == ""
	o.api.Wait, o.api.RetryFor, o.API = o.Wait, min(o.Wait, defaultWait), &o.api
	return nil
}

// Connect returns the cluster of the flags.
func (o *Options) Connect(ctx context.Context) (*cluster.Cluster, error) {
	err := o.api.Connect(ctx)
	return o.api.Cluster, err
}

// NodeNames returns --nodes, or the control plane's Nodes. It needs a Transport.
func (o *Options) NodeNames(ctx context.Context) ([]string, error) {
	if len(o.Nodes) == 0 {
		if err := o.api.Connect(ctx); err != nil {
			return nil, err
		}
	}
	return o.names(ctx)
}

// Ask has each of some nodes carry out a request, and returns their answers in that order.
func (o *Options) Ask(ctx context.Context, names []string, request node.Request) ([]node.Answer, error) {
	defer o.user.keepTalking()()
	return o.askAll(ctx, names, request)
}

// Unfinished returns the record of a change that has begun and is not proven yet, or nil.
func (o *Options) Unfinished(ctx context.Context) (*Record, error) {
	if err := o.api.Connect(ctx); err != nil {
		return nil, err
	}
	return o.api.Record(ctx)
}

// Run shows a plan, carries it out and prints the report. Its error has the command's exit status.
func (o *Options) Run(cmd *cobra.Command, task Task) error {
	if err := o.take(task, cmd.ErrOrStderr()); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), describePlan(task))
	o.Note("looking at the cluster")
	stop := o.user.keepTalking()
	report, err := o.Rollout.Run(cmd.Context())
	stop()
	if o.api.Cluster != nil {
		task.clusterFlags = o.api.Flags()
	}
	if printErr := o.output.Print(cmd.OutOrStdout(), report, func() string { return describeEnd(task, report) }); printErr != nil {
		return errors.Join(err, printErr)
	}
	if err != nil && report.Began {
		return terminal.FailedError{Message: err.Error()}
	}
	return err
}

// take checks the flags against a task, and sets the run up for it.
func (o *Options) take(task Task, out io.Writer) error {
	o.Plan, o.Restart, o.api.release = task.Plan, task.Restart, task.Plan.Release()
	if o.apply != "" {
		o.Apply = func(ctx context.Context, stage int) error {
			folder, err := filepath.Abs(filepath.Join(task.Dir, o.Plan.Stages[stage].Dir))
			if err != nil {
				return err
			}
			return runShell(ctx, o.apply, out, "STAGE_DIR="+folder, "STAGE="+strconv.Itoa(stage))
		}
	}
	switch {
	case o.Placed < 0 || o.Placed >= len(o.Plan.Stages):
		return fmt.Errorf("--placed: the plan has %s", terminal.Plural(len(o.Plan.Stages)-1, "stage"))
	case len(o.Nodes) > 0 && o.Transport == nil:
		return errors.New("--nodes goes with --exec or --node-image, such as --exec 'ssh {node} sudo sh -s'")
	case (o.BeforeNode != nil || o.AfterNode != nil) && !o.PlacesFiles():
		return errors.New("--before-node and --after-node are for nodes that rollout changes itself, through --exec or --node-image; an installer has its own")
	}
	o.api.MissStopped = o.PlacesFiles()
	o.Local = node.Host{Tree: nodefs.Tree(o.Root), Elsewhere: true}.Do
	o.Configs, o.Pods = map[int][]byte{}, map[int][]plan.File{}
	for i, stage := range o.Plan.Stages {
		if task.Dir == "" || stage.Dir == "" {
			continue
		}
		if o.Plan.ReplacesNodes && o.Transport != nil {
			o.Pods[i] = installerPod(filepath.Join(task.Dir, stage.Dir), stage)
		}
		config, err := os.ReadFile(filepath.Join(task.Dir, stage.Dir, configName))
		if err == nil {
			o.Configs[i] = config
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// hookOf returns nil for no command. A node's name reaches it as a variable, and so stays text.
func hookOf(command string, out io.Writer) Hook {
	if command == "" {
		return nil
	}
	return func(ctx context.Context, name string, stage int) error {
		return runShell(ctx, command, out, "NODE="+name, "STAGE="+strconv.Itoa(stage))
	}
}

func runShell(ctx context.Context, line string, out io.Writer, env ...string) error {
	command := exec.CommandContext(ctx, "sh", "-c", line)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), env...), out, out
	// An installer that is killed outright may leave its own lock behind.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, time.Minute
	return command.Run()
}
