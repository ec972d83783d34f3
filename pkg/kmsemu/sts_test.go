package kmsemu_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const role = "arn:aws:iam::111122223333:role/nodes/control-plane"

func assumeRole(t *testing.T, cfg aws.Config, code string) *sts.AssumeRoleOutput {
	t.Helper()
	out, err := sts.NewFromConfig(cfg).AssumeRole(t.Context(), &sts.AssumeRoleInput{
		RoleArn: aws.String(role), RoleSessionName: aws.String("node-1"), ExternalId: aws.String("a&b"),
	})
	wantCode(t, err, code)
	return out
}

func with(cfg aws.Config, c *types.Credentials) aws.Config {
	cfg.Credentials = credentials.NewStaticCredentialsProvider(*c.AccessKeyId, *c.SecretAccessKey, *c.SessionToken)
	return cfg
}

func wantIdentity(t *testing.T, cfg aws.Config, want string) {
	t.Helper()
	out, err := sts.NewFromConfig(cfg).GetCallerIdentity(t.Context(), &sts.GetCallerIdentityInput{})
	wantCode(t, err, "")
	wantEqual(t, "identity", *out.Arn, want)
}

func TestAssumeRole(t *testing.T) {
	emu := start(t)
	key, cfg := emu.CreateKey(home), awsConfig(emu, home)
	wantIdentity(t, cfg, "arn:aws:iam::111122223333:user/test")

	out := assumeRole(t, cfg, "")
	wantEqual(t, "ExternalId", emu.LastRequest(kmsemu.AssumeRole).Form.Get("ExternalId"), "a&b")
	wantEqual(t, "lifetime", time.Until(*out.Credentials.Expiration).Round(10*time.Minute), time.Hour)
	wantIdentity(t, with(cfg, out.Credentials), "arn:aws:sts::111122223333:assumed-role/control-plane/node-1")
	newClient(t, with(cfg, out.Credentials)).encrypt(key, "")

	out.Credentials.SessionToken = aws.String("another")
	newClient(t, with(cfg, out.Credentials)).encrypt(key, "UnrecognizedClientException")

	emu.SetCredentialLifetime(0)
	newClient(t, with(cfg, assumeRole(t, cfg, "").Credentials)).encrypt(key, "ExpiredTokenException")
}

func TestAssumeRoleWithWebIdentity(t *testing.T) {
	emu := start(t)
	cfg := awsConfig(emu, home)
	cfg.Credentials = nil
	assume := func(roleARN, session, token string) (*sts.AssumeRoleWithWebIdentityOutput, error) {
		return sts.NewFromConfig(cfg).AssumeRoleWithWebIdentity(t.Context(), &sts.AssumeRoleWithWebIdentityInput{
			RoleArn: &roleARN, RoleSessionName: &session, WebIdentityToken: &token,
		})
	}
	out, err := assume(role, "pod", "token")
	wantCode(t, err, "")
	wantIdentity(t, with(cfg, out.Credentials), *out.AssumedRoleUser.Arn)
	for _, bad := range [][3]string{{"control-plane", "pod", "token"}, {role, "p", "token"}, {role, "pod", ""}} {
		_, err := assume(bad[0], bad[1], bad[2])
		wantCode(t, err, "ValidationError")
	}
}

func TestFaultsReachSTSOnlyWhenAsked(t *testing.T) {
	emu := start(t)
	emu.Inject(kmsemu.Fault{Code: "KMSInternalException"})
	assumeRole(t, awsConfig(emu, home), "")
	emu.Inject(kmsemu.Fault{Action: kmsemu.AssumeRole, Code: "AccessDenied"})
	assumeRole(t, awsConfig(emu, home), "AccessDenied")
	wantEqual(t, "AssumeRole calls", emu.Calls(kmsemu.AssumeRole, home), 2)
	wantEqual(t, "KMS calls", emu.Calls(kmsemu.KMS, ""), 0)
}

// onlyTo refuses to send a request anywhere but to its URL.
type onlyTo string

func (url onlyTo) Do(r *http.Request) (*http.Response, error) {
	if "http://"+r.URL.Host != string(url) {
		return nil, fmt.Errorf("not sending a request to %s", r.URL.Host)
	}
	return http.DefaultClient.Do(r)
}

func TestEnvKeepsTheCredentialChainOnTheEmulator(t *testing.T) {
	emu := start(t)
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("token"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, setting := range append(emu.Env(), "AWS_ACCESS_KEY_ID=", "AWS_PROFILE=", "AWS_CA_BUNDLE=",
		"AWS_WEB_IDENTITY_TOKEN_FILE="+token, "AWS_ROLE_ARN="+role, "AWS_ROLE_SESSION_NAME=pod") {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	cfg, err := config.LoadDefaultConfig(t.Context(), config.WithRegion(home), config.WithHTTPClient(onlyTo(emu.URL())))
	wantCode(t, err, "")
	wantIdentity(t, cfg, "arn:aws:sts::111122223333:assumed-role/control-plane/pod")
}
