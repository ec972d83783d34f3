package daemon_test

import (
	"net"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// overTLS has a daemon that is not running yet call its KMS over HTTPS.
func (d daemon) overTLS() *rig.TLSEndpoint {
	endpoint := rig.ServeTLS(d.t, d.kms)
	d.Endpoint, d.Env = endpoint.URL, append(d.Env, endpoint.Env...)
	return endpoint
}

func TestOverloadIsRefusedAndIsNoOutage(t *testing.T) {
	d := start(t, probeOften)
	// Reads under an earlier key fill every place, while KMS answers the probes.
	earlier := newDaemon(t, d.kms, d.kms.CreateKey(home), probeOnce).run()
	stored := earlier.v1().within(patience).writeMany(1200)
	release := d.hold(kmsemu.Fault{Key: earlier.Key})
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer release()
	for _, s := range stored[1:] {
		crowd.Go(func() { _ = d.v1().within(patience).decrypt(s) })
	}

	var refusal error
	await(t, "a refusal", func() bool {
		refusal = d.v2().within(time.Second).decrypt(stored[0])
		return status.Code(refusal) == codes.ResourceExhausted
	})
	wantCode(t, "a Decrypt too many", refusal, codes.ResourceExhausted, d.Key, "more requests than", intact)
	d.awaitProbes(2)
	d.wantAnswers(answers{200, 200, "ok", d.Key})
	must.Equal(t, "failures blamed on throttling", d.metric("kms_operations_total", "status=failure-throttle"), 0)
	if d.metric("overload_refusals_total") == 0 {
		t.Error("no refusal was counted")
	}
	d.awaitLogged(`"class":"overloaded"`)
}

func TestKeysShareConnections(t *testing.T) {
	t.Parallel()
	d := prepare(t, probeOnce)
	endpoint := d.overTLS()
	keys := []daemon{d, d.addKey(d.kms.CreateKey(home)), d.addKey(d.kms.CreateKey(home))}
	d.run()
	for _, key := range keys {
		key.WaitReady()
		d.fillPool(key, 20)
	}
	// Pools of their own would make 60. Probes and second attempts add a few.
	if n := endpoint.Connections() - int(d.metric("kms_extra_attempts_total")); n >= 40 {
		t.Errorf("three keys with 20 callers in turn made %d connections", n)
	}
}

// fillPool has n calls of key at KMS at once, which leaves n idle connections.
func (d daemon) fillPool(key daemon, n int) {
	d.t.Helper()
	before, release := d.kms.Calls(kmsemu.Encrypt, ""), sync.OnceFunc(d.hold(kmsemu.Fault{Action: kmsemu.Encrypt}))
	var crowd sync.WaitGroup
	defer crowd.Wait()
	defer release()
	crowd.Go(func() {
		for _, err := range inCrowd(n, n, func(int) error { return key.v1().within(patience).roundTrip() }) {
			d.t.Error(err)
		}
	})
	await(d.t, "the calls to arrive", func() bool { return d.kms.Calls(kmsemu.Encrypt, "") >= before+n })
}

func TestIdleConnectionsGiveWayWhenDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the count of open descriptors is Linux's")
	}
	const limit = "ulimit -n 64"
	for _, network := range []string{"unix", "tcp"} {
		parallel(t, "accepting on "+network, func(t *testing.T) {
			d := prepare(t, probeOnce)
			d.launchUnder(limit)
			d.WaitReady()
			d.WaitProbe("/livez", http.StatusOK)
			d.fillPool(d, 30)
			// A few more clients than there are descriptors left.
			for range 64 + 8 - int(d.Metrics().Sum("process_open_fds")) {
				conn, err := net.Dial(network, map[string]string{"unix": d.Socket, "tcp": d.HealthAddr}[network])
				must.Do(t, err)
				defer conn.Close()
			}
			d.awaitLogged("out of file descriptors", "accept", "LimitNOFILE")
			_, err := rig.NewPlugin(t, rig.PluginOptions{Socket: d.Socket}).Status()
			must.Do(t, err)
			d.WaitProbe("/livez", http.StatusOK)
		})
	}

	parallel(t, "dialling KMS", func(t *testing.T) {
		d := prepare(t, probeOnce)
		d.launchUnder(limit)
		d.WaitReady()
		release := d.hold(kmsemu.Fault{Action: kmsemu.Encrypt})
		failures := make(chan []error, 1)
		go func() {
			failures <- inCrowd(100, 100, func(int) error { return d.v1().within(patience).roundTrip() })
		}()
		d.awaitLogged("out of file descriptors", "dial")
		release()
		for _, err := range <-failures {
			t.Error(err)
		}
	})
}
