// Package migrate is kmsctl migrate, which makes kube-apiserver store
// objects again under its first encryption provider and current key.
package migrate

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	maxConcurrency = 256
	maxPageSize    = 10000
)

type options struct {
	cluster.Options
	cluster.RewriteOptions
	resources []string
	output    terminal.Format
}

// Command returns the migrate command.
func Command() *cobra.Command {
	o := options{Options: cluster.Options{MissStopped: true}}
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Rewrite objects so that they move to the current provider and key",
		Long: `Rewrite objects through the Kubernetes API, so that they move to the first
provider of the encryption configuration and its current key: plaintext to
encrypted, KMS v1 to v2, key to key, format to format.

It first learns what each API server writes with, from its counters or from an
empty throw-away object, ` + cluster.ProbeName + `. Where neither tells,
--require-key-id sends one object through that server, and stops if it was
stored wrongly. A dry run has only the counters, so with --require-key-id it
fails on a server that has not yet shown what it writes with.

Each object gets a patch that changes nothing. kube-apiserver stores it again
only if it is stale, so the command is safe to interrupt and to run again.
Prove the result with "kmsctl status --require-key" or "kmsctl inspect".

Exit status: 0 when every object was dealt with, 1 when some failed, the run
stopped early or --require-key-id does not hold, 2 when it could not start.`,
		Example: `  kmsctl migrate --kubeconfig /etc/kubernetes/admin.conf --resources secrets
  kmsctl migrate --resources secrets,configmaps,widgets.example.com --dry-run
  kmsctl migrate --require-key-id "$NEW_KEY_ARN" --wait 3m \
    --servers https://10.0.1.10:6443,https://10.0.2.10:6443,https://10.0.3.10:6443`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; name resources as --resources secrets,configmaps", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.Want.KeyID, o.resources = usertext.Tidy(o.Want.KeyID), usertext.TidyList(o.resources)
			if cmd.Flags().Changed("require-key-id") && o.Want.KeyID == "" {
				return errors.New("--require-key-id is empty; give the key id, or leave the flag out")
			}
			if err := o.validate(); err != nil {
				return err
			}
			return o.run(cmd)
		},
	}
	o.AddFlags(cmd)
	o.output.AddFlag(cmd)
	f := cmd.Flags()
	f.StringSliceVar(&o.resources, "resources", []string{"secrets"}, "resources, by kind or as the encryption configuration names them: secrets, widgets.example.com, *.apps, *.*")
	f.StringVarP(&o.Namespace, "namespace", "n", "", "only this namespace (default all)")
	f.StringVar(&o.Want.KeyID, "require-key-id", "", "rewrite nothing unless every API server is ready and writes with KMS v2 under this key `id`")
	f.DurationVar(&o.Wait, "wait", 0, "how long to wait for the API servers to agree, or for --require-key-id to hold")
	o.AddQuotaFlag(cmd)
	f.BoolVar(&o.DryRun, "dry-run", false, "have the API server check every rewrite, and store nothing")
	f.BoolVar(&o.AllowChanges, "allow-admission-changes", false, "rewrite objects even if a mutating webhook or policy changes them, or refuses dry runs")
	f.IntVar(&o.Concurrency, "concurrency", cluster.DefaultConcurrency, "objects in flight")
	f.Float64Var(&o.QPS, "qps", cluster.DefaultQPS, "most requests a second")
	f.IntVar(&o.PageSize, "page-size", cluster.DefaultPageSize, "objects in each list request; lower it for very large ones")
	f.DurationVar(&o.RetryFor, "retry-for", cluster.DefaultRetryFor, "how long to wait for an API server that is down or failing")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("resources", cobra.FixedCompletions([]string{"secrets", "configmaps"}, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (o *options) validate() error {
	var errs []error
	check := func(ok bool, message string) {
		if !ok {
			errs = append(errs, errors.New(message))
		}
	}
	check(len(o.resources) > 0, "--resources is empty; name at least one, such as secrets")
	check(o.Namespace == "" || len(validation.IsDNS1123Label(o.Namespace)) == 0,
		fmt.Sprintf("--namespace %q is not the name of a namespace; give one name, or leave the flag out for all", o.Namespace))
	check(o.Concurrency >= 1 && o.Concurrency <= maxConcurrency, fmt.Sprintf("--concurrency must be from 1 to %d", maxConcurrency))
	check(o.QPS > 0, "--qps must be above 0")
	check(o.PageSize >= 1 && o.PageSize <= maxPageSize, fmt.Sprintf("--page-size must be from 1 to %d", maxPageSize))
	check(o.RetryFor > 0, "--retry-for must be above 0, such as 5m")
	check(o.Wait >= 0, "--wait must not be negative; give a time such as 3m")
	return errors.Join(errs...)
}

func (o *options) run(cmd *cobra.Command) error {
	ctx, r := cmd.Context(), report{DryRun: o.DryRun, Warnings: []string{}}
	var mu sync.Mutex
	o.Note = func(line string) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(cmd.ErrOrStderr(), terminal.Printable(line))
	}
	o.Warn = func(warning string) {
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
			terminal.Warn(cmd.ErrOrStderr(), warning)
		}
	}
	c, err := cluster.Connect(ctx, o.Options)
	if err != nil {
		return err
	}
	resources, err := c.Resources(ctx, o.resources, o.Namespace)
	if err != nil {
		return err
	}
	if err := c.CheckRewriteAccess(ctx, resources, o.Namespace); err != nil {
		return err
	}

	start := time.Now()
	result, err := c.Rewrite(ctx, resources, o.RewriteOptions)
	r.Seconds = time.Since(start).Round(time.Millisecond).Seconds()
	r.Resources, r.Failures = append([]cluster.Tally{}, result.Resources...), append([]cluster.Failure{}, result.Failures...)
	r.Servers, r.Room, r.Unproven, r.Complete = result.Survey.Servers, result.Room, result.Unproven, err == nil
	switch _, unmet := errors.AsType[cluster.UnmetError](err); {
	case err == nil:
	case ctx.Err() != nil:
		r.Error = "interrupted; nothing is lost, and running the command again finishes the work"
	case unmet && o.Want.KeyID != "":
		r.Error = "--require-key-id does not hold: " + err.Error()
	default:
		r.Error = err.Error()
	}
	if err := o.output.Print(cmd.OutOrStdout(), r, func() string { return r.text(result.Survey) }); err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	if !r.Complete {
		return terminal.FailedError{Message: r.Error}
	}
	return nil
}
