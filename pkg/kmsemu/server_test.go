package kmsemu_test

import (
	"errors"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kms"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestStartRefusesAllButLoopback(t *testing.T) {
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "127.0.0.1"} {
		emu, err := kmsemu.Start(addr)
		if err == nil {
			emu.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "loopback") {
			t.Errorf("Start(%q) = %v, want a refusal that says loopback", addr, err)
		}
	}
}

func TestResumeKeepsKeys(t *testing.T) {
	emu := start(t)
	key := emu.CreateKey(home)
	made := newClient(t, awsConfig(emu, home)).encrypt(key, "")
	if emu.Resume() == nil {
		t.Error("resumed a server that was serving")
	}
	emu.Close()
	c := newClient(t, awsConfig(emu, home))
	if _, err := c.Encrypt(t.Context(), &kms.EncryptInput{KeyId: &key, Plaintext: plaintext}); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("got %v, want a refused connection", err)
	}
	if err := emu.Resume(); err != nil {
		t.Fatal(err)
	}
	c.decrypt(made, "")
}

func TestCallsAreRecorded(t *testing.T) {
	emu := start(t)
	here, there := newClient(t, awsConfig(emu, home)), newClient(t, awsConfig(emu, away))
	emu.SetAlias("alias/k8s", emu.CreateKey(home))
	there.encrypt("alias/k8s", "NotFoundException")
	here.context = map[string]string{"a": "b"}
	here.decrypt(here.encrypt("alias/k8s", ""), "")

	wantEqual(t, "calls", emu.Calls(kmsemu.KMS, ""), 3)
	wantEqual(t, "calls at home", emu.Calls(kmsemu.KMS, home), 2)
	wantEqual(t, "Encrypt calls", emu.Calls(kmsemu.Encrypt, ""), 2)
	wantEqual(t, "Decrypt calls away", emu.Calls(kmsemu.Decrypt, away), 0)
	if n := emu.Connections(); n < 2 || n > 3 {
		t.Errorf("two clients made three calls over %d connections", n)
	}
	wantEqual(t, "last action", emu.LastRequest(kmsemu.KMS).Action, kmsemu.Decrypt)
	last := emu.LastRequest(kmsemu.Encrypt)
	wantEqual(t, "KeyID", last.KeyID, "alias/k8s")
	wantEqual(t, "Region", last.Region, home)
	wantEqual(t, "AccessKey", last.AccessKey, "test")
	wantEqual(t, "Context", last.Context["a"], "b")
	wantEqual(t, "Header", last.Header.Get("X-Amz-Target"), "TrentService.Encrypt")
}

func TestClockSkew(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		emu := start(t)
		key, cfg := emu.CreateKey(home), awsConfig(emu, home)
		emu.SetClockSkew(skew)
		newClient(t, cfg).encrypt(key, "InvalidSignatureException")
		assumeRole(t, cfg, "SignatureDoesNotMatch")

		// The SDK reads the Date header and signs its retry by it.
		cfg.RetryMaxAttempts = 2
		newClient(t, cfg).encrypt(key, "")
	}
}

func TestUnsupportedAndUnsignedCalls(t *testing.T) {
	emu := start(t)
	key, cfg := emu.CreateKey(home), awsConfig(emu, home)
	_, err := kms.NewFromConfig(cfg).DescribeKey(t.Context(), &kms.DescribeKeyInput{KeyId: &key})
	wantCode(t, err, "UnknownOperationException")
	wantEqual(t, "calls", emu.Calls(kmsemu.KMS, ""), 1)

	cfg.Credentials = nil
	newClient(t, cfg).encrypt(key, "MissingAuthenticationTokenException")

	response, err := http.Get(emu.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	wantEqual(t, "status of a plain GET", response.StatusCode, http.StatusForbidden)
}
