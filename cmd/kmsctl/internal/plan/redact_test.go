package plan

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func podWith(env string) string {
	return "kind: Pod\nspec:\n  containers:\n  - name: plugin\n    command: [/plugin, '--encryption-context=secret=a,TOKEN=b']\n    env:\n    - " + env + "\n"
}

func configWith(rules ...string) string {
	return "kind: EncryptionConfiguration\nresources:\n" + strings.Join(rules, "")
}

func aescbcRule(resources, key string) string {
	return "- resources: [" + resources + "]\n  providers: [{aescbc: {keys: [{name: key1, secret: " + key + "}]}}]\n"
}

// In each file, SECRET stands for one.
var filesWithASecret = map[string]string{
	"a proxy":                  podWith("{name: HTTPS_PROXY, value: 'http://me:SECRET@proxy:3128'}"),
	"a proxy without a scheme": podWith("{name: https_proxy, value: 'me:SECRET@proxy:3128'}"),
	"a credential":             podWith("{name: AWS_SECRET_ACCESS_KEY, value: '/SECRET'}"),
	"another URL":              podWith("{name: LOGS, value: 'https://me:SECRET@logs/path'}"),
	"a script":                 "kind: Pod\nspec:\n  containers:\n  - command: [sh, -c, 'AWS_SESSION_TOKEN=SECRET /plugin']\n",
	"a local key":              configWith(aescbcRule("secrets", "'SECRET'")),
	"a unit":                   "[Service]\nEnvironment=A=b HTTPS_PROXY=http://me:SECRET@proxy\nExecStart=/plugin\n",
	"a unit with quotes":       "[Service]\nEnvironment=\"DB_PASSWORD=two SECRET\" 'HTTP_PROXY=me:SECRET@proxy'\n",
	"a unit's comments":        "[Service]\n# token: see the wiki\n;Environment=HTTP_PROXY=me:SECRET@proxy\nExecStart=/plugin\n",
	"an environment file":      "ARGS=\"--debug\"\nAWS_SECRET_ACCESS_KEY=\"two SECRET\"\n",
	"a quoted command":         "[Service]\nExecStart=/bin/sh -c 'AWS_REGION=r AWS_SESSION_TOKEN=SECRET /plugin'\n",
	"a container's flag":       "[Service]\nExecStart=/bin/podman run --env=AWS_SESSION_TOKEN=SECRET plugin\n",
	"spaces around the sign":   "ARGS=--debug\nAWS_SECRET_ACCESS_KEY = \"SECRET\"\n",
	"a credentials file":       "kind: Cluster\nfileAssets:\n- content: |\n    [default]\n    aws_secret_access_key = 'SECRET'\n",
	"an embedded pod":          "kind: Cluster\nfileAssets:\n- content: |\n    env: [{name: PASSWORD, value: 'SECRET'}]\n",
}

const password = "Winter!1987%40x9"

func TestASecretLeavesNoTrace(t *testing.T) {
	for name, text := range filesWithASecret {
		t.Run(name, func(t *testing.T) {
			onNode := []byte(strings.ReplaceAll(text, "SECRET'", password+"'"))
			onNode = []byte(strings.NewReplacer("SECRET@", password+"@", "SECRET\"", password+"\"", "=SECRET ", "="+password+" ").Replace(string(onNode)))
			other := []byte(strings.ReplaceAll(string(onNode), password, "guess"))
			must.Contain(t, string(onNode), password)

			content, carries := Conceal(string(onNode), onNode)
			otherContent, _ := Conceal(string(other), other)
			if carries || content != otherContent || Digest(onNode) != Digest(other) || string(Redact(onNode)) != content {
				t.Fatalf("the plan depends on the secret:\n%s", content)
			}
			if again, _ := Conceal(content, Redact(onNode)); again != content || !HoldsSecret(Redact(onNode)) {
				t.Errorf("a plan from the redacted file differs:\n%s", again)
			}
			file := File{Content: content, Digest: Digest(onNode)}
			if placed := must.Get(file.Render(onNode)); !Same(placed, onNode) || Same(placed, other) || !file.Matches(placed) {
				t.Errorf("the node makes:\n%s", placed)
			}
			if _, err := file.Render([]byte("kind: Pod\n")); err == nil {
				t.Error("a node without the secret makes the file")
			}
		})
	}
}

func TestWhatIsNoSecretStays(t *testing.T) {
	pod := podWith("{name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /run/token} # the token of IRSA\n    - {name: HTTPS_PROXY, value: 'http://proxy:3128'}")
	if redacted := Redact([]byte(pod)); string(redacted) != pod || HoldsSecret(redacted) {
		t.Errorf("got:\n%s", redacted)
	}
}

func TestSecretsInCommentsAndInBase64(t *testing.T) {
	encoded := func(value string) []byte {
		return []byte("kind: Secret\ndata: {pod: " + base64.StdEncoding.EncodeToString([]byte(podWith("{name: PASSWORD, value: "+value+"}"))) + "}\n")
	}
	if Digest(encoded("one")) != Digest(encoded("two")) {
		t.Error("the digest depends on a password in base64")
	}
	commented := "kind: Pod # was http://me:" + password + "@proxy\n# secret: " + password + "\n"
	if redacted := string(Redact([]byte(commented))); strings.Contains(redacted, "1987") || !HoldsSecret([]byte(commented)) {
		t.Errorf("got:\n%s", redacted)
	}
}

func TestALocalKeyOutOfItsPlaceStaysOnTheNode(t *testing.T) {
	const sound = "kind: EncryptionConfiguration\nresources:\n- providers:\n  - identity: {}\n"
	for name, text := range map[string]string{
		"a file with a tab":      sound + "  - aescbc:\n\tkeys:\n      - name: a\n        secret: KEY\n",
		"JSON without a comma":   `{"kind": "EncryptionConfiguration" "keys": [{"secret": "KEY"}]}`,
		"a missing space":        sound + "  - aescbc:\n      keys:\n      - secret:KEY\n",
		"a comment":              sound + "# the key until March: KEY\n",
		"a comment of no words":  sound + "#KEY\n",
		"a comment with several": sound + "# old=KEY, older: KEY KEY.\n",
		"a unit's comment":       "[Service]\n; was KEY\n",
	} {
		for _, size := range []int{16, 24, 30, 32} {
			key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", size-1) + "?")) // which may end in a slash
			onNode := []byte(strings.ReplaceAll(text, "KEY", key))
			redacted := Redact(onNode)
			if strings.Contains(string(redacted), key[:8]) || !HoldsSecret(onNode) || Digest(redacted) != Digest(onNode) {
				t.Errorf("%s gives:\n%s", name, redacted)
			}
		}
	}
}

func TestLocalKeysOfOneNameStayWithTheirResources(t *testing.T) {
	onNode := []byte(configWith(aescbcRule("secrets", "first"), aescbcRule("'*.apps'", "second"), aescbcRule("'*.*'", "third")))
	next := configWith(aescbcRule("deployments.apps", "second"), aescbcRule("'*.apps'", "second"), aescbcRule("pods", "third"), aescbcRule("'*.*'", "third"))
	content, carries := Conceal(next, onNode)
	if placed := must.Get(File{Content: content, Digest: Digest([]byte(next))}.Render(onNode)); carries || !Same(placed, []byte(next)) {
		t.Errorf("the node makes:\n%s", placed)
	}
}

func TestANewSecretIsReported(t *testing.T) {
	next := podWith("{name: HTTPS_PROXY, value: 'http://me:new@proxy'}")
	if content, carries := Conceal(next, []byte(strings.Replace(next, "new", "old", 1))); !carries || content != next {
		t.Errorf("got %t and:\n%s", carries, content)
	}
}

func TestAFileOfTheFirstReleaseIsStillMade(t *testing.T) {
	const key = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	onNode := []byte(configWith(aescbcRule("secrets", key)))
	file := File{
		Content: configWith(aescbcRule("secrets", fmt.Sprintf("<from the node: %.8x>", sha256.Sum256([]byte(key))))),
		Digest:  exactDigest(onNode),
	}
	if placed := must.Get(file.Render(onNode)); !Same(placed, onNode) || !file.Matches(onNode) {
		t.Errorf("the node makes:\n%s", placed)
	}
}
