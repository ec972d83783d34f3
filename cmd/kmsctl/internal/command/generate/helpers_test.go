package generate

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsimple"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
	corev1 "k8s.io/api/core/v1"
	controlplanev1beta1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1" //nolint:staticcheck // we still write it
	controlplanev1beta2 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

const (
	multiRegionKey = "arn:aws:kms:eu-west-1:111122223333:key/mrk-1234abcd12ab34cd56ef1234567890ab"
	earlierKey     = "arn:aws:kms:eu-west-1:111122223333:key/0000abcd-12ab-34cd-56ef-1234567890ab"
	role           = "arn:aws:iam::111122223333:role/team/kms-user"
)

func execute(args ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetErr(&errOut)
	cmd.SetArgs(append([]string{}, args...))
	err = cmd.Execute()
	return out.String(), errOut.String(), err
}

// commandLine adds an image and, unless flags have one, a key.
func commandLine(target, kubernetes string, flags ...string) []string {
	args := []string{target, "--kubernetes-version", kubernetes, "--image", render.ExampleImage}
	if !slices.Contains(flags, "--key") {
		args = append(args, "--key", render.ExampleKey)
	}
	return append(args, flags...)
}

// output is a folder of generated files.
type output struct {
	t           *testing.T
	target, dir string
}

func generate(t *testing.T, target, kubernetes string, flags ...string) output {
	t.Helper()
	o := output{t, target, t.TempDir()}
	if _, _, err := execute(append(commandLine(target, kubernetes, flags...), "--out", o.dir)...); err != nil {
		t.Fatalf("generate %s for %s with %q: %v", target, kubernetes, flags, err)
	}
	return o
}

func (o output) file(name string) string {
	o.t.Helper()
	content, err := os.ReadFile(filepath.Join(o.dir, name))
	if err != nil {
		o.t.Fatal(err)
	}
	return string(content)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// kopsFields is what the kops and terraform targets both set.
type kopsFields struct {
	KubernetesVersion  string
	EncryptionConfig   bool              `hcl:"encryption_config"`
	AdditionalPolicies map[string]string `hcl:"additional_policies"`
	FileAssets         []struct {
		Name    string   `hcl:"name"`
		Path    string   `hcl:"path"`
		Roles   []string `hcl:"roles"`
		Content string   `hcl:"content"`
	} `hcl:"file_assets,block"`
}

func (o output) kops() kopsFields {
	o.t.Helper()
	if o.target == "kops" {
		return decode[struct {
			APIVersion, Kind string
			Spec             kopsFields
		}](o.t, o.file("cluster.yaml")).Spec
	}
	terraform := &hcl.EvalContext{
		Variables: map[string]cty.Value{"path": cty.ObjectVal(map[string]cty.Value{"module": cty.StringVal(".")})},
		Functions: map[string]function.Function{
			"jsonencode": stdlib.JSONEncodeFunc,
			"jsondecode": stdlib.JSONDecodeFunc,
			"file": function.New(&function.Spec{
				Params: []function.Parameter{{Type: cty.String}},
				Type:   function.StaticReturnType(cty.String),
				Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
					return cty.StringVal(o.file(args[0].AsString())), nil
				},
			}),
		},
	}
	var module struct {
		Resource struct {
			Type string   `hcl:"type,label"`
			Name string   `hcl:"name,label"`
			Body hcl.Body `hcl:",remain"`
		} `hcl:"resource,block"`
	}
	if err := hclsimple.Decode("main.hcl", []byte(o.file("kops-cluster.tf")), terraform, &module); err != nil {
		o.t.Fatal(err)
	}
	var fields kopsFields
	if problems := gohcl.DecodeBody(module.Resource.Body, terraform, &fields); problems.HasErrors() {
		o.t.Fatal(problems)
	}
	return fields
}

// onNode returns a file as the target's installer delivers it.
func (o output) onNode(name string) string {
	o.t.Helper()
	switch {
	case o.target == render.ClusterAPI:
		for _, f := range o.controlPlaneFiles() {
			if filepath.Base(f.path) != name {
				continue
			}
			if f.encoding == "" {
				return f.content
			}
			content, err := base64.StdEncoding.DecodeString(f.content)
			if err != nil || f.encoding != "base64" {
				o.t.Fatalf("%s in %s: %v", name, f.encoding, err)
			}
			return string(content)
		}
	case (o.target == "kops" || o.target == "terraform") && name != render.ConfigFile:
		for _, asset := range o.kops().FileAssets {
			if filepath.Base(asset.Path) == name {
				return asset.Content
			}
		}
	default:
		return o.file(name)
	}
	o.t.Fatalf("%s delivers no %s", o.target, name)
	return ""
}

type controlPlaneFile struct{ path, encoding, content string }

// controlPlaneFiles decodes the fragment strictly, with Cluster API's own types.
func (o output) controlPlaneFiles() (files []controlPlaneFile) {
	o.t.Helper()
	text := o.file("control-plane.yaml")
	if strings.Contains(text, "\napiVersion: "+controlplanev1beta1.GroupVersion.String()+"\n") {
		for _, f := range decode[controlplanev1beta1.KubeadmControlPlane](o.t, text).Spec.KubeadmConfigSpec.Files {
			files = append(files, controlPlaneFile{f.Path, string(f.Encoding), f.Content})
		}
		return files
	}
	for _, f := range decode[controlplanev1beta2.KubeadmControlPlane](o.t, text).Spec.KubeadmConfigSpec.Files {
		files = append(files, controlPlaneFile{f.Path, string(f.Encoding), f.Content})
	}
	return files
}

func (o output) pod() corev1.Pod {
	o.t.Helper()
	return decode[corev1.Pod](o.t, o.onNode(render.PodFile))
}

// daemon returns what the daemon makes of the pod's command, after a kubelet
// that knows every variable has expanded it.
func (o output) daemon() config.Config {
	o.t.Helper()
	reference := regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	args := o.pod().Spec.Containers[0].Command[1:]
	for i, arg := range args {
		args[i] = reference.ReplaceAllStringFunc(arg, func(match string) string {
			if match == "$$" {
				return "$"
			}
			return "EXPANDED"
		})
	}
	daemon, err := config.Parse(args)
	if err != nil {
		o.t.Fatalf("the daemon refuses %q: %v", args, err)
	}
	return daemon
}

func newIdentity(t *testing.T) *age.HybridIdentity {
	t.Helper()
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func wantList(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
