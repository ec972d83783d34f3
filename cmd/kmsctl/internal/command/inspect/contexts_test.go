package inspect

import (
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
)

func TestNoProofPassesUnderAnotherContext(t *testing.T) {
	kms := storagetest.StartKMS(t)
	key, spare := kms.CreateKey(region), kms.CreateKey(region)
	const claimed, previous = "--encryption-context=c=new", "--previous-encryption-context=c=old"
	current := plugin{Key: key, Context: map[string]string{"c": "new"}}
	old := plugin{Key: key, Context: map[string]string{"c": "old"}}
	oldEnvelope := old
	oldEnvelope.Envelope = true
	proofs := []string{"--require-key=" + key, "--require-encrypted=secrets", "--require-unused=" + spare}

	sound := cluster(t, 2, current.V2(t), current.V1(t))
	sound.Put("/other/secrets/a/b", old.V2(t)("/other/secrets/a/b", []byte("{}"))) // another cluster has its own context
	for _, proof := range proofs {
		expect(t, sound.Snapshot(), 0, "and every wrapped key opens with the encryption context c=new", proof, claimed, "--region", region)
		expect(t, sound.Snapshot(), 1, "context unknown", proof, claimed, "--offline")
	}
	expect(t, cluster(t, 2, old.V2(t)).Snapshot(), 0, "which encryption context the objects need", proofs[0])

	for _, stale := range []storagetest.Provider{old.V2(t), old.V1(t), oldEnvelope.V2(t), oldEnvelope.V1(t)} {
		snapshot := cluster(t, 2, current.V2(t), stale).Snapshot()
		for _, proof := range proofs {
			expect(t, snapshot, 1, "/registry/secrets/ns1/s0", proof, claimed, "--region", region)
		}
		expect(t, snapshot, 1, "2 objects, written with the encryption context c=old", proofs[0], claimed, previous)
		expect(t, snapshot, 0, "c=new or the encryption context c=old", proofs[2], claimed, previous)
		expect(t, snapshot, 0, "Encryption contexts in use:\n  c=new  2 objects\n  c=old  2 objects", claimed, previous, "--region", region)
	}

	// No context is always tried, and passes only where it is claimed.
	none := cluster(t, 2, plugin{Key: key}.V2(t)).Snapshot()
	expect(t, none, 1, "2 objects, written with no encryption context", proofs[0], claimed)
	expect(t, none, 0, "opens with no encryption context", proofs[0], "--encryption-context=")
}

func TestFlagsForAClusterNeedANode(t *testing.T) {
	snapshot := cluster(t, 1, storagetest.Identity).Snapshot()
	expect(t, snapshot, 2, "--context goes with --node-image", "--context=prod")
	expect(t, snapshot, 2, "give one of --snapshot FILE and --node-image", "--node-image=kmsctl")
}
