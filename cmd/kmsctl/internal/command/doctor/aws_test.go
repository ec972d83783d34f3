package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestPreflightOfAKey(t *testing.T) {
	n := newNode(t)
	replica := n.kms.Replicate(n.key, "eu-north-1")
	args := []string{"--key", n.key, "--replica-regions", "eu-north-1", "--encryption-context", "a=b", "--format", "envelope"}
	good := n.doctor(args...).has("pass key-access", n.key).has("pass key-access", replica).has("pass aws-identity", "arn:").has("pass clock-skew", "")
	if context := n.kms.LastRequest(kmsemu.Encrypt).Context; good.err != nil || context["a"] != "b" || context[ciphertext.PurposeKey] == "" {
		t.Errorf("error %v, context %v", good.err, context)
	}

	n.kms.Inject(kmsemu.Fault{Action: kmsemu.Decrypt, Region: "eu-north-1", Code: kmsemu.AccessDenied})
	bad := n.doctor(args...).has("pass key-access", n.key).has("error key-access", "in eu-north-1: access denied for kms:Decrypt")
	if !errors.As(bad.err, new(terminal.FailedError)) {
		t.Errorf("got %v, want a failure", bad.err)
	}

	// A replica that works does not excuse the home region.
	n.kms.SetState(n.key, kmsemu.Disabled)
	n.doctor(args...).has("error key-access", "in eu-west-1: the key is disabled")
}

func TestPreflightOfAliases(t *testing.T) {
	n := newNode(t)
	replica := n.kms.Replicate(n.key, "eu-north-1")
	n.kms.SetAlias("alias/multi", n.key)
	n.kms.SetAlias("alias/single", n.kms.CreateKey("eu-west-1"))
	n.doctor("--key", "alias/multi,alias/single", "--region", "eu-west-1", "--replica-regions", "eu-north-1").
		has("pass key-access", replica).has("warning key-access", "no alias/multi in eu-north-1").
		has("error key-access", "alias/single names a single-Region key").lacks("error", "alias/multi")

	args := []string{"--key", "alias/multi", "--region", "eu-west-1", "--replica-regions", "eu-north-1"}
	n.kms.SetAlias("alias/multi", n.kms.CreateMultiRegionKey("eu-north-1"))
	n.doctor(args...).has("error key-access", "which is no replica of "+n.key)
	n.kms.SetAlias("alias/multi", replica)
	n.doctor(args...).lacks("error", "").lacks("warning", "")
}

func TestClockSkew(t *testing.T) {
	n := newNode(t)
	n.kms.SetClockSkew(-3 * time.Minute)
	n.doctor("--key", n.key).has("warning clock-skew", "ahead of")
	n.kms.SetClockSkew(20 * time.Minute)
	n.doctor("--key", n.key).has("error clock-skew", "behind")
}

func TestThePluginsOwnCredentialsAreUsed(t *testing.T) {
	const fallback = "AWS was called with this shell's"
	for name, c := range map[string]struct {
		env, flag, file, content string
		accessKey, note          string
	}{
		"variables":         {env: "{name: AWS_ACCESS_KEY_ID, value: POD}, {name: AWS_SECRET_ACCESS_KEY, value: s}", accessKey: "POD"},
		"a mounted profile": {flag: "--profile=kms", file: "credentials", content: "[kms]\naws_access_key_id=FILE\naws_secret_access_key=s\n", accessKey: "FILE"},
		"a named file": {env: "{name: AWS_SHARED_CREDENTIALS_FILE, value: /root/.aws/other}", file: "other",
			content: "[default]\naws_access_key_id=OTHER\naws_secret_access_key=s\n", accessKey: "OTHER"},
		"a Secret":            {env: "{name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: a, key: b}}}", accessKey: "OPERATOR", note: "AWS_ACCESS_KEY_ID is not in the manifest"},
		"a program":           {file: "config", content: "[default]\ncredential_process = false\n", accessKey: "OPERATOR", note: "credential_process"},
		"a file of the image": {env: "{name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /token}", accessKey: "OPERATOR", note: "/token is not a file of the host"},
		"the instance's role": {accessKey: "OPERATOR", note: "AWS_EC2_METADATA_DISABLED is set here"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.plugin(c.env, "--key="+n.key, c.flag)
			if c.file != "" {
				n.write("etc/aws/"+c.file, c.content)
			}
			n.doctor().has("pass key-access", n.key).expect(c.note != "", "note", fallback).has("note", c.note)
			if got := n.kms.LastRequest(kmsemu.Encrypt).AccessKey; got != c.accessKey {
				t.Errorf("KMS was called by %s, want %s", got, c.accessKey)
			}
		})
	}
}

func TestWebIdentityTokenIsFollowedToTheHost(t *testing.T) {
	n := newNode(t)
	n.write("etc/aws/token", "the-token")
	n.plugin("{name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /root/.aws/token}, {name: AWS_ROLE_ARN, value: 'arn:aws:iam::111122223333:role/web'}", "--key="+n.key)
	n.doctor().has("pass aws-identity", "web").has("pass key-access", "").lacks("", "the-token")
}

func TestThePackagesService(t *testing.T) {
	n := newNode(t)
	n.write("usr/lib/systemd/system/kms.service", "[Service]\nEnvironmentFile=/etc/default/kms\nExecStart=/usr/bin/aws-encryption-provider $ARGS\n")
	n.write("etc/default/kms", "# flags\nARGS=\"--key="+n.key+" \\\n --health-port=0\"\n")
	n.write("etc/systemd/system/kms.service.d/aws.conf", "[Service]\nEnvironment=AWS_ACCESS_KEY_ID=UNIT AWS_SECRET_ACCESS_KEY=s\n")
	if got := n.doctor(); got.err == nil || !strings.Contains(got.err.Error(), "found neither") {
		t.Errorf("a unit that is not enabled: %v", got.err)
	}

	wants := filepath.Join(n.root, "etc/systemd/system/multi-user.target.wants")
	n.must(os.MkdirAll(wants, 0o755), os.Symlink("/usr/lib/systemd/system/kms.service", filepath.Join(wants, "kms.service")))
	n.doctor().has("pass key-access", n.key).has("error socket", "/var/run/kmsplugin/socket.sock does not exist")
	if got := n.kms.LastRequest(kmsemu.Encrypt).AccessKey; got != "UNIT" {
		t.Errorf("KMS was called by %s", got)
	}
}

func TestCannotRun(t *testing.T) {
	n := newNode(t)
	for args, want := range map[string]string{
		"":                   "found neither the plugin nor kube-apiserver",
		"--key=<KEY>":        "placeholder",
		"--region=eu-west-1": "no key is given",
		"--kubeconfig=" + filepath.Join(n.root, "absent"): "--kubeconfig",
		"--root=" + filepath.Join(n.root, "absent"):       "is not a folder",
		"folder": "give --root folder",
	} {
		err := n.doctor(strings.Fields(args)...).err
		if err == nil || errors.As(err, new(terminal.FailedError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("doctor %s: got %v, want %q", args, err, want)
		}
	}
}

func TestSharedKEKs(t *testing.T) {
	n := newNode(t)
	elsewhere := n.kms.CreateKey("us-east-1")
	kek := func(key string, pairs map[string]string) string { return kekLine(t, key, ciphertext.KEKSize, pairs) }
	flags := []string{"--key=" + n.key, "--format=envelope", "--kek-file=/root/.aws/keks"}
	n.plugin("", flags...)
	n.doctor().has("error shared-kek", "will not start")

	earlier := kek(elsewhere, nil) + kek(n.key, map[string]string{"a": "b"})
	n.write("etc/aws/keks", earlier)
	n.doctor().has("warning shared-kek", "line 1 of").has("warning shared-kek", "line 2 of").has("warning shared-kek", "makes its own")

	n.plugin("", append(flags, "--previous-key="+elsewhere, "--previous-encryption-context=a=b")...)
	n.doctor().lacks("", "does not open").has("warning shared-kek", "makes its own")

	n.write("etc/aws/keks", earlier+kek(n.key, nil))
	n.doctor().has("warning shared-kek", "writes with the KEK on line 3").has("warning shared-kek", "move that line to the top")

	n.write("etc/aws/keks", "# today's\n"+kek(n.key, nil)+earlier)
	n.doctor().has("pass shared-kek", "writes with the KEK on line 2").lacks("warning shared-kek", "")
	n.doctor("--key", n.key, "--format", "envelope", "--kek-file", filepath.Join(n.root, "etc/aws/keks")).
		has("pass shared-kek", "writes with the KEK on line 2").has("warning shared-kek", "line 3 of")
}

// The daemon's keyring judges the KEKs, so doctor refuses those that it would.
func TestSharedKEKsThatKMSOpensAndThePluginRefuses(t *testing.T) {
	n := newNode(t)
	n.write("etc/aws/keks", kekLine(t, n.key, 16, nil)+kekLine(t, n.kms.CreateKey("eu-west-1"), ciphertext.KEKSize, nil))
	n.plugin("", "--key="+n.key, "--allowed-keys="+n.key, "--format=envelope", "--kek-file=/root/.aws/keks")
	n.doctor().has("warning shared-kek", "line 1 of").has("warning shared-kek", "line 2 of").lacks("pass shared-kek", "")
}

func kekLine(t *testing.T, key string, size int, pairs map[string]string) string {
	client := must.Get(awskms.New(awskms.Options{Key: key}))
	defer client.Close()
	return kekfile.Line(must.Get(client.Encrypt(t.Context(), key, make([]byte, size), ciphertext.KEKContext(pairs))).Blob) + "\n"
}
