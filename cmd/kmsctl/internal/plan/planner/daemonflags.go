package planner

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// The flags whose value is a file on this machine, to deliver to the nodes.
const (
	RecipientsFlag = "recovery-recipients-file"
	KEKFlag        = "kek-file"
	CABundleFlag   = "ca-bundle"
)

// DaemonFlags holds the values typed for the daemon's flags, by name. Only the
// daemon's parser judges them.
type DaemonFlags config.Values

// AddTo offers the daemon's flags, but for those that only old manifests need.
func (d DaemonFlags) AddTo(flags *pflag.FlagSet) {
	ownUsage := map[string]string{
		"key":                "the KMS `key`: key ARN, key id, alias or alias ARN (required)",
		"listen":             "the socket's `path` on the host (default: one that the target can mount)",
		"health-port":        "the `address` of the health and metrics port (default " + defaultHealthAddr + ")",
		"socket-group":       "the `group` of a kube-apiserver that is not root; a number, except for systemd",
		"encryption-context": "`pairs`, as name=value,name=value; once data is stored, change them only with --from",
		KEKFlag:              "a `file` of lines from 'kmsctl kek' on this machine, to deliver to the nodes; the first one writes",
		RecipientsFlag:       "a `file` of age recipients on this machine, to deliver to the nodes for recovery copies",
	}
	config.Flags().VisitAll(func(f *pflag.Flag) {
		if slices.Contains([]string{"help", "version", "health-kms-version", "qps-limit", "burst-limit"}, f.Name) {
			return
		}
		offered := flags.VarPF(forwarded{d, f}, f.Name, "", f.Usage)
		offered.NoOptDefVal = f.NoOptDefVal
		if usage, ok := ownUsage[f.Name]; ok {
			offered.Usage = usage
		} else if !slices.Contains([]string{"[]", "false", "0s"}, f.DefValue) {
			offered.DefValue = f.DefValue
		}
	})
}

func (d DaemonFlags) setDefault(name, value string) {
	if len(d[name]) == 0 {
		d[name] = []string{value}
	}
}

func (d DaemonFlags) args() []string { return config.Values(d).Args() }

// forwarded is a flag that records its values for the daemon.
type forwarded struct {
	to   DaemonFlags
	flag *pflag.Flag
}

func (f forwarded) Set(value string) error {
	f.to[f.flag.Name] = append(f.to[f.flag.Name], value)
	return nil
}

func (f forwarded) String() string { return strings.Join(f.to[f.flag.Name], ",") }
func (f forwarded) Type() string   { return f.flag.Value.Type() }
