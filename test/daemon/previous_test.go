package daemon_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const abroad = "us-east-1"

// grantsFor allows each key under one context, in both formats.
func grantsFor(context map[string]string, keys ...string) (grants []kmsemu.Grant) {
	wrapping := map[string]string{purpose: "kek"}
	for name, value := range context {
		wrapping[name] = value
	}
	for _, key := range keys {
		grants = append(grants, kmsemu.Grant{Key: key, Context: context}, kmsemu.Grant{Key: key, Context: wrapping})
	}
	return grants
}

func TestAMoveOfRegionAndContextUnderATightPolicy(t *testing.T) {
	t.Parallel()
	for _, format := range formats {
		parallel(t, format, func(t *testing.T) {
			kms := newKMS(t)
			oldKey, newKey := kms.CreateKey(abroad), kms.CreateKey(home)
			kms.SetPolicy(append(grantsFor(map[string]string{}, oldKey), grantsFor(map[string]string{"cluster": "new"}, newKey)...)...)
			old := newDaemon(t, kms, oldKey, format).run()
			v1, v2 := old.v1().write(), old.v2().write()
			old.Stop()

			d := newDaemon(t, kms, newKey, format, "--encryption-context=cluster=new", "--allowed-keys="+newKey).run()
			d.v2().wantNoRead(v2, codes.PermissionDenied, "decrypt with "+v2.keyID, "--previous-key="+oldKey, intact)
			d.v1().wantNoRead(v1, codes.PermissionDenied, "--previous-key", "--previous-encryption-context", intact)

			d.Args = append(d.Args, "--previous-key="+oldKey)
			d.run().v2().wantNoRead(v2, codes.PermissionDenied, "--previous-encryption-context", intact)

			d.Args = append(d.Args, "--previous-encryption-context=")
			d.run().v1().read(v1)
			d.v2().read(v2)
			d.wantWorking()

			// Nothing else in that region answers, and its loss costs only its data.
			d.run()
			kms.SetPolicy(kmsemu.Grant{})
			d.v2().wantNoRead(newDaemon(t, kms, kms.CreateKey(abroad), format).run().v2().write(), codes.PermissionDenied)
			kms.Inject(kmsemu.Fault{Region: abroad, Code: "UnrecognizedClientException"})
			d.v2().wantNoRead(v2, codes.Unavailable, intact)
			d.wantWorking()
			must.Equal(t, "state", d.state(), "ok")
		})
	}
}

func TestPreviousContextsAndKeysReadInAFailover(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]kmsemu.Fault{"failing": {Region: home, Code: outage.Code}, "hung": {Region: home, Hang: true}} {
		parallel(t, name, func(t *testing.T) {
			// The upstream plugin's old builds merged repeated contexts.
			d := prepareWithReplicas(t, probeOften, "--encryption-context=a=1", "--encryption-context=b=2", "--previous-encryption-context=c=3")
			earlier := d.kms.CreateKey(abroad)
			d.Args = append(d.Args, "--previous-key="+earlier)
			stored := []sealed{
				d.writeBlob(d.Key, map[string]string{"a": "1", "b": "2"}),
				d.writeBlob(d.Key, map[string]string{"c": "3"}),
				d.sibling(envelope, "--encryption-context=c=3").v2().write(),
				newDaemon(t, d.kms, earlier, "--encryption-context=c=3").run().v2().write(),
				d.run().v2().write(),
			}
			d.kms.Inject(lost)
			d.awaitState("replica")
			d.v1().read(stored...)
			d.v2().read(stored...)
			d.v2().wantNoRead(d.sibling("--replica-regions="+r1, "--encryption-context=d=4").v2().write(), codes.Unavailable, intact)
		})
	}
}

func TestDataFailsOverWhileTheAliasNamesAKeyWithNoGrant(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften)
	a, b := d.Key, d.kms.CreateMultiRegionKey(home)
	d.kms.Replicate(b, r1)
	underB := d.writeBlob(b, nil)
	d.Key = d.kms.SetAlias(alias, a)
	underA := d.run().v2().write()

	d.kms.Inject(kmsemu.Fault{Key: b, Code: kmsemu.AccessDenied})
	d.kms.SetAlias(alias, b)
	d.awaitState("denied")
	d.v2().wantNoWrite(codes.PermissionDenied, "the alias may have moved")
	d.kms.Inject(kmsemu.Fault{Region: home, Hang: true})
	d.v2().read(underA)
	// The replica would open this, but the refusal at home was its key's.
	d.v2().wantNoRead(underB, codes.Unavailable)
}

func TestAStrayAliasInAReplicaUnderATightPolicy(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften)
	key := d.Key
	d.Key = d.kms.SetAlias(alias, key)
	d.kms.SetAlias(alias, d.kms.CreateKey(r1))
	d.kms.SetPolicy(grantsFor(map[string]string{}, key, strings.Replace(key, home, r1, 1))...)
	d.run().awaitLogged("the alias names another key", r1)
	d.lose(home)
	d.awaitState("replica")
	d.wantWorking()
	must.Equal(t, "key id", d.v2().write().keyID, key)

	// A plugin that has never heard from home cannot tell, and says what to check.
	d.Stop()
	d.Start()
	d.awaitState("denied")
	d.v2().wantNoWrite(codes.PermissionDenied, "check that the alias in this region names a replica")
}

func TestAKEKOfAnEarlierKeyDoesNotStopAStartInAFailover(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, envelope)
	earlier := rig.NewKEK(t, d.kms.URL(), d.kms.CreateKey(home))
	d.Args = append(d.Args, rig.KEKFile(t, earlier, rig.NewKEK(t, d.kms.URL(), d.Key)))
	keyID := d.run().WaitReady()
	d.lose(home)
	must.Equal(t, "key id", d.run().v2().write().keyID, keyID)
	must.Equal(t, "unshared", d.metric("unshared_kek_in_use"), 0)
}

func TestKEKFile(t *testing.T) {
	t.Parallel()
	const context = "--encryption-context=cluster=prod"
	d := prepare(t, envelope, context, probeOften)
	d.kms.SetPolicy(kmsemu.Grant{Action: kmsemu.GenerateDataKeyWithoutPlaintext})
	ours, foreign := rig.NewKEK(t, d.kms.URL(), d.Key, context), rig.NewKEK(t, d.kms.URL(), d.Key)
	must.Equal(t, "lines printed", strings.Count(ours, "\n"), 1)
	d.kms.SetPolicy(kmsemu.Grant{Action: kmsemu.Encrypt}, kmsemu.Grant{Action: kmsemu.Decrypt})
	denied := rig.Cmd(rig.Kmsctl(t), "kek", "--kms-endpoint", d.kms.URL(), "--key", d.Key).Run(t)
	must.Equal(t, "output and status without the grant", denied.Stdout == "" && denied.Code == 2, true)
	wantText(t, "the error", denied.Stderr, "access denied for kms:GenerateDataKeyWithoutPlaintext")

	alone := d.sibling(envelope, context, rig.KEKFile(t, foreign))
	alone.awaitLogged("of this node alone", "kmsctl kek")
	must.Equal(t, "key id", alone.WaitReady(), d.Key+"#envelope")
	must.Equal(t, "unshared", alone.metric("unshared_kek_in_use"), 1)

	d.Args = append(d.Args, rig.KEKFile(t, foreign, ours))
	other := d.run().sibling(d.Args...)
	wantText(t, "key id", d.WaitReady(), d.Key+"#envelope,kek=")
	must.Equal(t, "the other node's key id", other.WaitReady(), d.WaitReady())
	must.Equal(t, "unshared", d.metric("unshared_kek_in_use"), 0)
	must.Equal(t, "unopened", d.metric("shared_keks_unopened"), 1)

	mend := d.kms.Inject(outage)
	other.awaitState("outage")
	v1, v2 := d.v1().write(), d.v2().write()
	other.v1().read(v1)
	other.v2().read(v2)

	// The format is the same, so a plugin without the file reads it too.
	mend()
	d.sibling(context).v2().read(v1, v2)
}
