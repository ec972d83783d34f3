//go:build e2e

package release

import (
	"crypto/tls"
	"encoding/pem"
	"log/slog"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	kmsv2 "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const fipsModule = "Go Cryptographic Module v1.0.0"

func TestFIPSDaemon(t *testing.T) {
	t.Parallel()
	b := build{dist: t.TempDir(), stage: t.TempDir()}
	b.make(t, "stage-daemon/"+host, "FIPS=1").Output(t)
	fips := b.program(daemon)
	wantText(t, "--version", rig.Cmd(fips, "--version").Output(t), version, fipsModule, "fips140=on")
	wantText(t, "--version with the mode off", rig.Command{Path: fips, Args: []string{"--version"}, Env: []string{"GODEBUG=fips140=off"}}.Output(t), "fips140=off")
	if out := rig.Cmd(rig.Daemon(t), "--version").Output(t); strings.Contains(out, "FIPS") {
		t.Errorf("an ordinary build says %q", out)
	}

	kms := rig.StartKMS(t)
	key := kms.CreateKey("eu-west-1")
	start := func(t *testing.T, binary, url string, env []string, args ...string) *rig.Plugin {
		// Signing is an HMAC, whose key fips140=only wants as long as a real one.
		env = append([]string{"AWS_SECRET_ACCESS_KEY=" + strings.Repeat("s", 40)}, env...)
		return rig.StartPlugin(t, rig.PluginOptions{Binary: binary, Key: key, Endpoint: url, Env: env, Args: args})
	}

	endpoint := rig.ServeTLS(t, kms)
	for mode, env := range map[string][]string{"on": nil, "only": {"GODEBUG=fips140=only"}} {
		for _, format := range []string{"direct", "envelope"} {
			t.Run(mode+" "+format, func(t *testing.T) {
				// The last flag draws a warning, which must not come first.
				plugin := start(t, fips, endpoint.URL, append(env, endpoint.Env...), "--format="+format, "--qps-limit=1", "--burst-limit=1")
				ordinary := start(t, "", endpoint.URL, endpoint.Env, "--format="+format)
				wantReadable(t, plugin, ordinary)
				wantReadable(t, ordinary, plugin)
				first, _, _ := strings.Cut(plugin.Log(), "\n")
				wantText(t, "the first line of the log", first, version, fipsModule, "fips140="+mode)
			})
		}
	}

	t.Run("a cipher that is not approved", func(t *testing.T) {
		server := httptest.NewUnstartedServer(kms.Handler())
		server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
		server.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256}}
		server.StartTLS()
		t.Cleanup(server.Close)
		bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
		env := []string{"AWS_CA_BUNDLE=" + must.WriteFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(bundle))}

		start(t, "", server.URL, env).WaitReady()
		plugin := start(t, fips, server.URL, env)
		plugin.WaitState("unreachable")
		status, err := plugin.Status()
		must.Do(t, err)
		wantText(t, "Status", status.GetHealthz(), "handshake failure")
	})
}

// wantReadable has reader decrypt what writer encrypts.
func wantReadable(t *testing.T, writer, reader *rig.Plugin) {
	t.Helper()
	const seed = "thirty-two bytes of a v2 seed..."
	writer.WaitReady()
	sealed, err := writer.V2.Encrypt(t.Context(), &kmsv2.EncryptRequest{Plaintext: []byte(seed)})
	must.Do(t, err)
	opened, err := reader.V2.Decrypt(t.Context(), &kmsv2.DecryptRequest{Ciphertext: sealed.GetCiphertext(), KeyId: sealed.GetKeyId()})
	must.Do(t, err)
	must.Equal(t, "the seed", string(opened.GetPlaintext()), seed)
}

func TestFIPSRelease(t *testing.T) {
	t.Parallel()
	rig.NeedFull(t)
	b := build{dist: t.TempDir(), stage: t.TempDir()}
	b.make(t, "dist", "FIPS=1").Output(t)
	testChecksums(t, b)
	for _, program := range []string{daemon, "kmsctl"} {
		wantText(t, program, rig.Cmd("go", "version", "-m", b.program(program)).Output(t), "GOFIPS140=v1.0.0")
	}
	index := rig.Cmd("tar", "-xOf", filepath.Join(b.dist, daemon+"_"+version+"-fips_image.tar"), "index.json").Output(t)
	wantText(t, "the image's name", index, daemon+":"+version+"-fips")
}
