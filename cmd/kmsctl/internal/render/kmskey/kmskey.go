// Package kmskey writes what creates the KMS key: its policy, and the same
// resources as Terraform and as AWS CLI commands.
package kmskey

import (
	"embed"
	"fmt"
	"path"
	"slices"
	"strings"
	"text/template"

	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

// KMS's limits, in bytes.
const (
	maxAlias  = 256
	maxPolicy = 32768
)

// Options are the flags, as typed.
type Options struct {
	Alias, Region              string
	Replicas                   []string
	Contexts, PreviousContexts []string
	Admins, Nodes, Operators   []string
}

// A Key is a key to be created. Its alias, regions and principals have been
// checked to hold nothing that HCL or a shell would act on.
type Key struct {
	Alias, Region            string
	Replicas                 []string
	Admins, Nodes, Operators []Principal
	Warnings                 []config.Problem

	// Context is --encryption-context quoted for a shell, or empty.
	Context string
	// contexts holds that one first, even if it is empty, and then the previous ones.
	contexts []map[string]string
}

// reader gathers a Key, and every problem on the way.
type reader struct {
	Key
	problems config.Problems
}

func (r *reader) refuse(flag, cause, fix string) {
	r.problems = append(r.problems, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

func (r *reader) warn(flag, cause, fix string) {
	r.Warnings = append(r.Warnings, config.Problem{Flag: "--" + flag, Cause: cause, Fix: fix})
}

// New checks the options. Its error is config.Problems.
func New(o Options) (*Key, error) {
	r := &reader{}
	r.readAlias(usertext.Tidy(o.Alias))
	r.readRegions(usertext.Tidy(o.Region), usertext.TidyList(o.Replicas))
	r.readContexts(o.Contexts, o.PreviousContexts)
	r.readPrincipals(o)
	if len(r.problems) > 0 {
		return nil, r.problems
	}
	return &r.Key, nil
}

func (r *reader) readAlias(text string) {
	const flag, fix = "alias", "give a name such as alias/my-cluster"
	r.Alias = "alias/" + strings.TrimPrefix(text, "alias/")
	switch _, err := keyname.Parse(r.Alias); {
	case text == "":
		r.refuse(flag, "no alias is given", fix)
	case err != nil:
		r.refuse(flag, err.Error(), fix)
	case strings.Contains(text, ":"):
		r.refuse(flag, "KMS creates no alias with a colon, and "+text+" has one", fix)
	case strings.HasPrefix(r.Alias, "alias/aws/"):
		r.refuse(flag, "alias/aws/ is reserved for AWS's own keys", fix)
	case len(r.Alias) > maxAlias:
		r.refuse(flag, fmt.Sprintf("it is longer than %d bytes", maxAlias), fix)
	}
}

func (r *reader) readRegions(home string, replicas []string) {
	const fix = "give a region such as eu-west-1"
	if r.Region = home; !keyname.IsRegion(home) {
		r.refuse("region", fmt.Sprintf("%q is not a region", home), fix)
	}
	for _, region := range replicas {
		switch {
		case !keyname.IsRegion(region):
			r.refuse("replica-regions", fmt.Sprintf("%q is not a region", region), fix)
		case region != home && !slices.Contains(r.Replicas, region):
			r.Replicas = append(r.Replicas, region)
		}
	}
	if len(replicas) > 0 && len(r.Replicas) == 0 && replicas[0] == home {
		r.refuse("replica-regions", home+" is the key's own region", "give another")
	}
}

func (r *reader) readContexts(current, previous []string) {
	const flag = "encryption-context"
	if len(current) > 1 {
		r.refuse(flag, "it is given more than once", "join the pairs with commas")
	}
	typed := strings.Join(current, ",")
	r.readContext(flag, typed)
	for _, text := range previous {
		r.readContext("previous-encryption-context", text)
	}
	if typed == "" {
		return
	}
	var err error
	if r.Context, err = syntax.Quote(typed, syntax.LangPOSIX); err != nil {
		r.refuse(flag, fmt.Sprintf("%+q holds an invisible character", typed), "type it again, or give it as --previous-encryption-context if data is under it")
	}
	for name, value := range r.contexts[0] {
		if name != usertext.Tidy(name) || value != usertext.Tidy(value) {
			r.warn(flag, fmt.Sprintf("%q has blanks or quotes, which are kept as part of it", typed), "give the daemon the same bytes")
			break
		}
	}
}

func (r *reader) readContext(flag, text string) {
	context, err := config.ParseContext(text)
	if err != nil {
		r.refuse(flag, err.Error(), "write name=value,name=value, exactly as for the daemon")
	}
	if len(render.OnlyContext(context).Pairs) < len(context) {
		r.warn(flag, fmt.Sprintf("%q has names that are empty or differ only in case, so the policy cannot require their values", text), "choose other names")
	}
	r.contexts = append(r.contexts, context)
}

// HasPreviousContexts reports whether the policy allows more than Context.
func (k *Key) HasPreviousContexts() bool { return len(k.contexts) > 1 }

// Owner is the root user of the key's account.
func (k *Key) Owner() Principal { return k.Admins[0].root() }

// Shared reports whether a role of another account may use the key.
func (k *Key) Shared() bool {
	return slices.ContainsFunc(slices.Concat(k.Nodes, k.Operators), func(p Principal) bool { return p.Account != k.Owner().Account })
}

//go:embed templates
var templateFiles embed.FS

// Files returns the files to write, with the steps last.
func (k *Key) Files() ([]render.Output, error) {
	policy, err := terminal.ASCIIJSON(k.policy())
	if err != nil {
		return nil, err
	}
	if len(policy) > maxPolicy {
		return nil, fmt.Errorf("the key's policy takes %d bytes, and KMS allows %d; name fewer roles or contexts", len(policy), maxPolicy)
	}
	templates, err := template.New("").Funcs(template.FuncMap{"join": strings.Join, "base": path.Base}).
		ParseFS(templateFiles, "templates/*.tmpl")
	if err != nil {
		return nil, err
	}
	files := []render.Output{{Name: "key-policy.json", Content: policy}}
	for _, name := range []string{"key.tf", "create-key.sh", render.StepsFile} {
		var text strings.Builder
		if err := templates.ExecuteTemplate(&text, name+".tmpl", k); err != nil {
			return nil, err
		}
		files = append(files, render.Output{Name: name, Content: text.String()})
	}
	return files, nil
}
