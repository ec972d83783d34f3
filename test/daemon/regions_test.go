package daemon_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// The replica regions, in order.
const r1, r2 = "eu-north-1", "eu-central-1"

func prepareWithReplicas(t *testing.T, args ...string) daemon {
	t.Helper()
	kms := newKMS(t)
	key := kms.CreateMultiRegionKey(home)
	kms.Replicate(key, r1)
	kms.Replicate(key, r2)
	return newDaemon(t, kms, key, append(args, "--replica-regions="+r1+","+r2)...)
}

func (d daemon) lose(region string) (mend func()) {
	return d.kms.Inject(kmsemu.Fault{Region: region, Code: outage.Code})
}

// awaitServedBy waits until requests go straight to region. Probes go to every
// region, but are few beside a burst of requests.
func (d daemon) awaitServedBy(region string) {
	d.t.Helper()
	await(d.t, "requests to go to "+region, func() bool {
		const burst = 40
		there := d.kms.Calls(kmsemu.Encrypt, region)
		all := d.kms.Calls(kmsemu.Encrypt, "")
		d.v1().writeMany(burst)
		there, all = d.kms.Calls(kmsemu.Encrypt, region)-there, d.kms.Calls(kmsemu.Encrypt, "")-all
		return there >= burst && all-there < burst/2
	})
}

func TestFailoverInOrderAndBack(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, "--health-interval=1s").run()
	d.awaitServedBy(home)
	written := d.v2().writeMany(1)

	mendHome := d.lose(home)
	d.awaitState("replica")
	d.awaitServedBy(r1)
	written = append(written, d.v2().write())
	last := d.kms.LastRequest(kmsemu.Encrypt)
	must.Equal(t, "the KeyId sent to a replica", last.KeyID, strings.Replace(d.Key, home, last.Region, 1))

	d.lose(r1)
	d.awaitServedBy(r2)
	written = append(written, d.v2().write())
	d.v2().read(written...)
	d.wantAnswers(answers{200, 200, "ok", d.Key})
	await(t, "the regions' metrics", func() bool {
		return d.metric("kms_region_up") == 1 && d.metric("kms_region_up", "region="+r2) == 1
	})
	if d.metric("kms_failovers_total") == 0 {
		t.Error("no failover was counted")
	}

	mendHome()
	d.awaitState("ok")
	d.awaitServedBy(home)
	for _, s := range written {
		must.Equal(t, "key id", s.keyID, d.Key)
		must.Equal(t, "the key that reads it at home", *d.openAtKMS(s).KeyId, d.Key)
	}
	must.Equal(t, "decrypts under another key", d.metric("other_key_decrypts_total"), 0)
}

func TestStartsWithoutItsHomeRegion(t *testing.T) {
	t.Parallel()
	for format, suffix := range map[string]string{formats[0]: "", envelope: "#envelope"} {
		parallel(t, format, func(t *testing.T) {
			d := prepareWithReplicas(t, format, "--role-arn="+role)
			key := d.Key
			d.Key = d.kms.SetAlias(alias, key)
			d.Args = append(d.Args, "--allowed-keys="+key)
			d.kms.SetAlias(alias, strings.Replace(key, home, r1, 1))
			d.kms.Inject(kmsemu.Fault{Region: home, Hang: true})
			d.kms.Inject(kmsemu.Fault{Region: home, Action: kmsemu.AssumeRole, Hang: true})
			d.run().wantWorking()
			d.wantAnswers(answers{200, 200, "ok", key + suffix})
		})
	}
}

func TestRefusalAtHomeIsNotTriedElsewhere(t *testing.T) {
	t.Parallel()
	for state, tc := range map[string]struct {
		awsCode string
		code    codes.Code
	}{
		"denied":  {kmsemu.AccessDenied, codes.PermissionDenied},
		"revoked": {"DisabledException", codes.FailedPrecondition},
	} {
		parallel(t, state, func(t *testing.T) {
			d := prepareWithReplicas(t, probeOften).run()
			s := d.v2().write()
			allow := d.kms.Inject(kmsemu.Fault{Region: home, Code: tc.awsCode})
			d.awaitState(state)
			d.v2().wantNoWrite(tc.code)
			d.v2().wantNoRead(s, tc.code)

			// Losing the region that refused does not open the others.
			mend := d.lose(home)
			allow()
			d.awaitProbes(10)
			must.Equal(t, "state", d.state(), state)
			d.v2().wantNoWrite(tc.code)
			d.v2().wantNoRead(s, codes.Unavailable)
			must.Equal(t, "failovers", d.metric("kms_failovers_total"), 0)

			mend()
			d.awaitState("ok")
			d.v2().read(s)
		})
	}
}

func TestSlowRefusalAtHomeStillCounts(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften).run()
	d.kms.Inject(kmsemu.Fault{Region: home, Delay: 2 * time.Second, Code: "DisabledException"})
	d.awaitState("revoked")
	d.v2().wantNoWrite(codes.FailedPrecondition)
}

func TestBrokenReplicaDoesNotHarmHome(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften)
	d.kms.SetState(strings.Replace(d.Key, home, r1, 1), kmsemu.Disabled)
	d.kms.Inject(kmsemu.Fault{Region: r2, Hang: true})
	d.run().awaitProbes(4)
	d.wantAnswers(answers{200, 200, "ok", d.Key})
	d.wantWorking()
}

func TestReplicaCannotJudgeASingleRegionBlob(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften).run()
	earlier := d.writeBlob(d.kms.CreateKey(home), nil)
	mend := d.lose(home)
	d.awaitState("replica")
	d.v2().wantNoRead(earlier, codes.Unavailable, intact)
	must.Equal(t, "state", d.state(), "replica")
	mend()
	d.v2().read(earlier)
}

func TestReplicaAliasForAnotherKeyWritesNothingUnreadable(t *testing.T) {
	t.Parallel()
	d := prepareWithReplicas(t, probeOften)
	key := d.Key
	d.Key = d.kms.SetAlias(alias, key)
	d.kms.SetAlias(alias, d.kms.CreateMultiRegionKey(r1))
	mend := d.run().lose(home)
	d.awaitState("replica")
	d.awaitProbes(10)
	s := d.v2().write()
	mend()
	must.Equal(t, "key id", s.keyID, key)
	must.Equal(t, "the key that reads it at home", *d.openAtKMS(s).KeyId, key)
}

func TestAnAliasWritesNothingUntilItsKeyIsKnownToBeHomes(t *testing.T) {
	t.Parallel()
	for name, vouch := range map[string]func(key, stray string) []string{
		"no allowed keys":                 func(_, _ string) []string { return nil },
		"in the envelope format":          func(_, _ string) []string { return []string{envelope} },
		"only home's key is allowed":      func(key, _ string) []string { return []string{"--allowed-keys=" + key} },
		"the stray key is allowed":        func(key, stray string) []string { return []string{"--allowed-keys=" + key + "," + stray} },
		"the stray key is a previous key": func(key, stray string) []string { return []string{"--allowed-keys=" + key, "--previous-key=" + stray} },
	} {
		parallel(t, name, func(t *testing.T) {
			d := prepareWithReplicas(t, probeOften)
			key, stray := d.Key, d.kms.CreateMultiRegionKey(r1)
			stored := d.writeBlob(key, nil)
			d.Key, d.Args = d.kms.SetAlias(alias, key), append(d.Args, vouch(key, stray)...)
			d.kms.SetAlias(alias, stray)
			mend := d.lose(home)
			d.Start()
			d.awaitState("unreachable")
			for _, a := range d.apis() {
				a.wantNoWrite(codes.Unavailable, "has not said which key the alias names", "--allowed-keys")
				a.read(stored)
			}
			if status, err := d.Status(); err == nil {
				t.Errorf("Status gave the key id %s", status.GetKeyId())
			}

			mend()
			d.awaitState("ok")
			must.Equal(t, "the key that reads it at home", *d.openAtKMS(d.v2().write()).KeyId, key)
		})
	}
}
