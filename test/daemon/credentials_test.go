package daemon_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const role = "arn:aws:iam::111122223333:role/control-plane"

// withoutKeys takes the dummy access key out of the daemon's environment.
func (d daemon) withoutKeys(env ...string) daemon {
	d.Env = append(append(d.Env, "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="), env...)
	return d
}

// signer returns the access key that the daemon now calls KMS with.
func (d daemon) signer() string {
	d.t.Helper()
	d.wantWorking()
	return d.kms.LastRequest(kmsemu.Encrypt).AccessKey
}

func profile(name, accessKey string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id = %s\naws_secret_access_key = secret\n", name, accessKey)
}

// temporary is credentials as every JSON source gives them.
func temporary(accessKey string) string {
	return fmt.Sprintf(`{"Version":1,"Code":"Success","AccessKeyId":%q,"SecretAccessKey":"s","Token":"t","SessionToken":"t","Expiration":%q}`,
		accessKey, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
}

// serveMetadata is a mock of an instance's and a container's metadata services.
func serveMetadata(t *testing.T) (url string) {
	const token = "metadata-token"
	answers := map[string]string{
		"/latest/api/token":                               token,
		"/latest/dynamic/instance-identity/document":      `{"region":"` + home + `"}`,
		"/latest/meta-data/iam/security-credentials/":     "node",
		"/latest/meta-data/iam/security-credentials/node": temporary("INSTANCE"),
		"/container": temporary("CONTAINER"),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, ok := answers[r.URL.Path]
		if !ok || r.Method == http.MethodGet && r.URL.Path != "/container" && r.Header.Get("X-Aws-Ec2-Metadata-Token") != token {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestCredentialChain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	keys := "AWS_SHARED_CREDENTIALS_FILE=" + must.WriteFile(t, dir+"/credentials", profile("default", "DEFAULT")+profile("kms", "NAMED"))
	config := "AWS_CONFIG_FILE=" + must.WriteFile(t, dir+"/config", fmt.Sprintf(
		"[profile process]\ncredential_process = cat %s\n[profile role]\nrole_arn = %s\nsource_profile = kms\n",
		must.WriteFile(t, dir+"/process.json", temporary("PROCESS")), role))
	must.WriteFile(t, dir+"/.aws/credentials", profile("default", "HOME"))
	for name, tc := range map[string]struct {
		env          []string
		flag, signer string
	}{
		"the environment":          {[]string{keys, "AWS_ACCESS_KEY_ID=ENV", "AWS_SECRET_ACCESS_KEY=s"}, "", "ENV"},
		"a named file":             {[]string{keys}, "", "DEFAULT"},
		"the home folder":          {[]string{"HOME=" + dir, "AWS_SHARED_CREDENTIALS_FILE="}, "", "HOME"},
		"AWS_PROFILE":              {[]string{keys, "AWS_PROFILE=kms"}, "", "NAMED"},
		"--profile":                {[]string{keys, "AWS_ACCESS_KEY_ID=ENV", "AWS_SECRET_ACCESS_KEY=s"}, "kms", "NAMED"},
		"a profile with a process": {[]string{config}, "process", "PROCESS"},
		"a profile with a role":    {[]string{config, keys}, "role", "ASIA"},
		"a container":              {[]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + serveMetadata(t) + "/container"}, "", "CONTAINER"},
	} {
		parallel(t, name, func(t *testing.T) {
			if got := prepare(t, "--profile="+tc.flag).withoutKeys(tc.env...).run().signer(); !strings.HasPrefix(got, tc.signer) {
				t.Errorf("signed by %s, want %s", got, tc.signer)
			}
		})
	}
}

func TestInstanceMetadataGivesCredentialsAndRegion(t *testing.T) {
	t.Parallel()
	d := prepare(t).withoutKeys("AWS_EC2_METADATA_SERVICE_ENDPOINT="+serveMetadata(t), "AWS_EC2_METADATA_DISABLED=false")
	d.Key = path.Base(d.Key)
	must.Equal(t, "signer", d.run().signer(), "INSTANCE")
}

func TestRole(t *testing.T) {
	t.Parallel()
	began := time.Now().Truncate(time.Second)
	d := start(t, "--role-arn="+role, "--role-external-id=tenant=a/b", "--role-session-name=node-1")
	wantText(t, "signer", d.signer(), "ASIA")
	must.Equal(t, "AssumeRole calls", d.kms.Calls(kmsemu.AssumeRole, home), 1)
	request := d.kms.LastRequest(kmsemu.AssumeRole)
	must.Equal(t, "AssumeRole's signer", request.AccessKey, "test")
	for name, want := range map[string]string{"RoleArn": role, "ExternalId": "tenant=a/b", "RoleSessionName": "node-1", "DurationSeconds": "3600"} {
		must.Equal(t, name, request.Form.Get(name), want)
	}
	if issued := d.credentialsExpiry().Add(-time.Hour); issued.Before(began) || issued.After(time.Now()) {
		t.Errorf("the credentials expire an hour after %v, and the daemon started at %v", issued, began)
	}
}

func (d daemon) credentialsExpiry() time.Time {
	return time.Unix(int64(d.metric("credentials_expiry_timestamp_seconds")), 0)
}

// startWithShortSessions returns a daemon that refreshes its credentials every
// two seconds, and calls KMS only when asked.
func startWithShortSessions(t *testing.T) daemon {
	t.Helper()
	d := prepare(t, "--role-arn="+role, probeOnce)
	d.kms.SetCredentialLifetime(4 * time.Second)
	return d.run()
}

func TestCredentialsAreRefreshedInTheBackground(t *testing.T) {
	t.Parallel()
	d := startWithShortSessions(t)
	first := d.signer()
	calls := d.callsDuring(func() {
		d.kms.SetCredentialLifetime(time.Hour)
		d.kms.SetClockSkew(-4 * time.Minute) // so that no refusal of the first can explain the change
		await(t, "the longer session", func() bool { return time.Until(d.credentialsExpiry()) > 30*time.Minute })
	})
	must.Equal(t, "calls to KMS before the refresh", calls, 0)
	if d.signer() == first {
		t.Error("the old credentials are still in use")
	}
}

func TestFailedRefreshKeepsValidCredentials(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]kmsemu.Fault{
		"STS refuses": {Action: kmsemu.AssumeRole, Code: "AccessDenied"},
		"STS hangs":   {Action: kmsemu.AssumeRole, Hang: true},
	} {
		parallel(t, name, func(t *testing.T) {
			d := startWithShortSessions(t)
			mend := d.kms.Inject(fault)
			// KMS will take them for four minutes more, however slow this machine is.
			d.kms.SetClockSkew(-4 * time.Minute)
			before := d.kms.Calls(kmsemu.AssumeRole, "")
			await(t, "a refresh", func() bool { return d.kms.Calls(kmsemu.AssumeRole, "") > before })
			first := d.signer()
			await(t, "the refresh to fail", func() bool { return d.metric("credential_loads_total", "result=failure") > 0 })
			must.Equal(t, "signer", d.signer(), first)
			d.kms.SetCredentialLifetime(time.Hour)
			mend()
			await(t, "new credentials", func() bool { return d.signer() != first })
		})
	}
}

func TestRejectedCredentialsAreLoadedAgain(t *testing.T) {
	t.Parallel()
	parallel(t, "an expired session", func(t *testing.T) {
		d := start(t, "--role-arn="+role)
		first := d.signer()
		d.kms.Inject(kmsemu.Fault{AccessKey: first, Code: "ExpiredTokenException"})
		if next := d.signer(); next == first || !strings.HasPrefix(next, "ASIA") {
			t.Errorf("signed by %s, want a session other than %s", next, first)
		}
	})
	// KMS gives the second code for a known access key with a wrong secret.
	for _, code := range []string{"UnrecognizedClientException", "InvalidSignatureException"} {
		parallel(t, "a rewritten file after "+code, func(t *testing.T) {
			file := must.WriteFile(t, t.TempDir()+"/credentials", profile("default", "OLD"))
			d := prepare(t, probeOften).withoutKeys("AWS_SHARED_CREDENTIALS_FILE=" + file).run()
			d.kms.Inject(kmsemu.Fault{AccessKey: "OLD", Code: code})
			d.awaitState("outage")
			must.WriteFile(t, file, profile("default", "NEW"))
			d.awaitState("ok")
			must.Equal(t, "signer", d.signer(), "NEW")
		})
	}
}

func TestTokenFileAppearsLate(t *testing.T) {
	t.Parallel()
	file := t.TempDir() + "/token"
	d := prepare(t, probeOften).withoutKeys("AWS_WEB_IDENTITY_TOKEN_FILE="+file, "AWS_ROLE_ARN="+role)
	d.Start()
	d.awaitState("unreachable")
	d.wantAnswers(answers{500, 503, "not ok", d.Key}, "credentials", file)
	must.WriteFile(t, file, "a.web.token")
	d.awaitState("ok")
	wantText(t, "signer", d.signer(), "ASIA")
	must.Equal(t, "token", d.kms.LastRequest(kmsemu.AssumeRoleWithWebIdentity).Form.Get("WebIdentityToken"), "a.web.token")
}

func TestHungSTSRequestCostsNoRestart(t *testing.T) {
	t.Parallel()
	for _, action := range []kmsemu.Action{kmsemu.AssumeRole, kmsemu.AssumeRoleWithWebIdentity} {
		parallel(t, string(action), func(t *testing.T) {
			d := prepare(t, "--role-arn="+role)
			if action == kmsemu.AssumeRoleWithWebIdentity {
				d = prepare(t).withoutKeys("AWS_WEB_IDENTITY_TOKEN_FILE="+must.WriteFile(t, t.TempDir()+"/token", "token"), "AWS_ROLE_ARN="+role)
			}
			mend := d.kms.Inject(kmsemu.Fault{Action: action, Hang: true})
			d.Start()
			await(t, "a call to STS", func() bool { return d.kms.Calls(action, "") > 0 })
			mend()
			d.awaitState("ok")
			d.wantWorking()
		})
	}
}

func TestMissingSettingsAreNamed(t *testing.T) {
	t.Parallel()
	noRegion := prepare(t)
	noRegion.Key = path.Base(noRegion.Key)
	for text, d := range map[string]daemon{"no AWS credentials": prepare(t).withoutKeys(), "no AWS region": noRegion} {
		d.Start()
		d.awaitState("unreachable")
		d.wantAnswers(answers{500, 503, "not ok", d.Key}, text)
		d.awaitLogged(text)
		must.Equal(t, "calls to KMS", d.kms.Calls(kmsemu.KMS, ""), 0)
	}
}

func TestClockSkewIsCorrected(t *testing.T) {
	t.Parallel()
	for _, roleARN := range []string{"", role} {
		parallel(t, "role="+path.Base(roleARN), func(t *testing.T) {
			d := prepare(t, "--role-arn="+roleARN)
			d.kms.SetClockSkew(-2 * time.Hour)
			d.Start()
			d.awaitState("ok")
			d.wantWorking()
			for _, skew := range []time.Duration{20 * time.Minute, 0} {
				d.kms.SetClockSkew(skew)
				d.wantWorking()
			}
			if n := d.kms.Calls(kmsemu.AssumeRole, ""); n > 10 {
				t.Errorf("%d calls to STS", n)
			}
		})
	}
}

func TestAMissingTokenFileIsKnownAtOnceAndUsedWhenItAppears(t *testing.T) {
	t.Parallel()
	token := t.TempDir() + "/token"
	d := prepare(t, probeOnce).withoutKeys("AWS_ROLE_ARN="+role, "AWS_WEB_IDENTITY_TOKEN_FILE="+token)
	stored := d.writeBlob(d.Key, nil)
	d.Start()
	// Waiting would take 30 s for each of these.
	const timeout = 35 * time.Second
	began := time.Now()
	for _, a := range d.apis() {
		_, err := a.within(timeout).encrypt(newSeed())
		wantCode(t, "Encrypt", err, codes.Unavailable, "no web-identity token", token)
		wantCode(t, "Decrypt", a.within(timeout).decrypt(stored), codes.Unavailable, "no web-identity token", token)
	}
	if took := time.Since(began); took > 25*time.Second {
		t.Errorf("the calls took %s to fail", took)
	}

	must.WriteFile(t, token, "a.web.token")
	time.Sleep(time.Second) // for a probe that began without it
	must.Do(t, d.v2().within(timeout).roundTrip())
}

func TestCredentialProcessWithoutAShellNamesTheCause(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := must.WriteFile(t, dir+"/config", "[default]\ncredential_process = /usr/bin/aws_signing_helper\n")
	d := prepare(t).withoutKeys("AWS_CONFIG_FILE="+config, "PATH="+dir)
	d.Start()
	d.awaitLogged("credential_process needs the shell", "systemd", "web-identity token file")
}
