package keyring

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/kekfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/priority"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/awskms"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
)

// kekTimeout is what kube-apiserver would give a call that needs the KEK.
const kekTimeout = 3 * time.Second

// sharedKEK is one of Options.KEKs, and what KMS made of it.
type sharedKEK struct {
	attempt
	// undecided is true if an outage kept KMS from saying whether it is under the
	// current key and context, and may be over by the next probe.
	undecided bool
}

// openSharedKEKs brings every shared KEK into the cache, so that an outage
// finds it there. It follows each good probe, since a refusal empties the
// cache and a grant can arrive late.
func (k *Keyring) openSharedKEKs(ctx context.Context) []sharedKEK {
	ctx, cancel := context.WithTimeout(priority.ForProbe(ctx), kekTimeout)
	defer cancel()
	keks := make([]sharedKEK, len(k.opts.KEKs))
	var wg sync.WaitGroup
	for i, wrapped := range k.opts.KEKs {
		wg.Go(func() { keks[i] = k.openSharedKEK(ctx, wrapped) })
	}
	wg.Wait()

	var unopened int64
	for i, kek := range keks {
		class := fault.ClassOf(kek.err)
		if kek.err != nil {
			unopened++
		}
		if class.IsTransient() && k.kekFailures[i].IsTransient() {
			// The current key has passed two probes meanwhile, so the trouble is
			// another key's, and must not stop the writes.
			keks[i].undecided = false
		}
		if kek.err != nil && class != k.kekFailures[i] {
			f := fault.Of(kek.err)
			k.log.Warn("cannot open a KEK of --kek-file", "line", k.kekLine(i), "kek", kekfile.Digest(k.opts.KEKs[i]), "position", i+1,
				"cause", f.Cause, "remedy", "remove it if no data is under it; otherwise "+f.Fix)
		}
		k.kekFailures[i] = class
	}
	k.unopenedKEKs.Store(unopened)
	return keks
}

// kekLine returns the line of the file that holds Options.KEKs[i].
func (k *Keyring) kekLine(i int) int {
	if i < len(k.opts.KEKLines) {
		return k.opts.KEKLines[i]
	}
	return i + 1
}

func (k *Keyring) openSharedKEK(ctx context.Context, wrapped []byte) (kek sharedKEK) {
	if e, hit := k.store.get(k.keks, k.keks.slot(wrapped)); hit {
		kek.context = e.lease.context
		kek.read = awskms.Result{Blob: wrapped, Plaintext: e.plaintext, KeyARN: e.lease.key, MaterialID: e.material}
	} else {
		attempts := k.fetch(ctx, &query{cache: k.keks, blob: wrapped}, k.store.epoch())
		if kek.attempt = *attempts[0]; kek.err != nil {
			kek.err = k.advise(failure(attempts), "")
		}
		for _, a := range attempts {
			if a.isCurrent() && a.read.KeyARN == "" && fault.ClassOf(a.err).IsTransient() {
				kek.undecided = !fault.Of(a.err).OneKey // which is not the key that has just passed
			}
		}
	}
	if _, err := ciphertext.KEKFrom(kek.read.Plaintext); kek.err == nil && err != nil {
		kek.err = k.badData(fault.Decrypt, err, "make a KEK with kmsctl kek")
	}
	return kek
}

// writingKEK returns the first KEK under the probe's key and the current
// context, or nil if there is none. Nodes should choose alike, so it fails while
// an earlier one is undecided.
func writingKEK(keks []sharedKEK, probe awskms.Result) (*awskms.Result, error) {
	for _, kek := range keks {
		switch {
		case kek.undecided:
			return nil, kek.err
		case kek.err == nil && kek.read.KeyARN == probe.KeyARN && kek.context == 0:
			return &kek.read, nil
		}
	}
	return nil, nil
}

// logWritingKEK says which KEK a has, if the file's first was to be expected.
func (k *Keyring) logWritingKEK(a *adoption) {
	switch i := slices.IndexFunc(k.opts.KEKs, func(kek []byte) bool { return bytes.Equal(kek, a.blob) }); {
	case !a.local || len(k.opts.KEKs) == 0 || i == 0:
	case i < 0:
		k.log.Warn("writing under a KEK of this node alone, which other nodes cannot read if they first meet it in an outage",
			"cause", "no line of --kek-file opens under "+a.arn+" and the current encryption context",
			"remedy", "add a line from kmsctl kek for that key and context, on every node")
	default:
		k.log.Warn("writing under a KEK that is not the first of --kek-file", "line", k.kekLine(i), "kek", kekfile.Digest(a.blob),
			"cause", "no earlier line opens under "+a.arn+" and the current encryption context",
			"remedy", "move this line first on every node, so that kube-apiserver keeps writing if the plugin restarts in an outage")
	}
}
