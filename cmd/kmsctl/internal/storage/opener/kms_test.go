package opener

import (
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

func TestAnOutageIsWaitedForOnce(t *testing.T) {
	emulator := storagetest.StartKMS(t)
	emulator.Inject(kmsemu.Fault{Region: "eu-west-1", Hang: true})
	kms, err := NewKMS(KMSOptions{qps: 100})
	must.Do(t, err)
	defer kms.Close()
	ask := func(blob, region string) error {
		_, err := kms.Ask(t.Context(), ciphertext.Message{Format: ciphertext.Direct, Blob: []byte(blob)}, region)
		return err
	}

	kms.timeout = 100 * time.Millisecond
	first := ask("a", "eu-west-1")
	kms.timeout = time.Hour
	if second := ask("b", "eu-west-1"); first == nil || second == nil || first.Error() != second.Error() {
		t.Errorf("got %v, then %v", first, second)
	}
	if err := ask("a", "us-east-1"); err == nil || !strings.Contains(err.Error(), "InvalidCiphertext") {
		t.Errorf("another region should still be asked: %v", err)
	}
}

func TestOneUnavailableKeyIsNoOutageOfItsRegion(t *testing.T) {
	emulator := storagetest.StartKMS(t)
	mend := emulator.Inject(kmsemu.Fault{Code: "KeyUnavailableException"})
	kms, err := NewKMS(KMSOptions{qps: 100})
	must.Do(t, err)
	defer kms.Close()
	// A busy machine may need longer to get KMS's answer at all.
	for kms.timeout = 200 * time.Millisecond; ; kms.timeout *= 2 {
		_, err := kms.Ask(t.Context(), ciphertext.Message{Format: ciphertext.Direct, Blob: []byte(kms.timeout.String())}, "eu-west-1")
		if err != nil && strings.Contains(err.Error(), "KeyUnavailable") {
			break
		} else if kms.timeout > 20*time.Second {
			t.Fatal(err)
		}
		kms.regions["eu-west-1"].hung.Store(nil)
	}
	mend()
	kms.timeout = time.Hour
	_, err = kms.Ask(t.Context(), ciphertext.Message{Format: ciphertext.Direct, Blob: []byte("another")}, "eu-west-1")
	if err == nil || !strings.Contains(err.Error(), "InvalidCiphertext") {
		t.Errorf("the region should still be asked: %v", err)
	}
}
