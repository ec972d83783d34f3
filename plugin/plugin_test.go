package plugin

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kms/apis/v2"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/faketime"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/fault"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/keyring"
)

// inState is a Keyring that only has a state.
type inState struct {
	Keyring
	health keyring.Health
}

func (s inState) Health() keyring.Health        { return s.health }
func (inState) AwaitFirstProbe(context.Context) {}

func newTestServer(keys Keyring, stopWrites bool) (*server, *bytes.Buffer) {
	out := new(bytes.Buffer)
	log := slog.New(slog.NewTextHandler(out, nil))
	opts := Options{Key: "alias/k8s", StopWritesWhenRevoked: stopWrites, Logger: log, Metrics: NewMetrics(nil)}
	return &server{keys: keys, opts: opts, failures: failureLog{log: log}}, out
}

func TestStatusTable(t *testing.T) {
	for _, c := range []struct {
		state      keyring.State
		class      fault.Class
		keyID      string
		stopWrites bool
		code       codes.Code
		ok         bool
	}{
		{keyring.Starting, fault.Outage, "id", true, codes.Unavailable, false},
		{keyring.Unreachable, fault.Outage, "id", true, codes.OK, false},
		{keyring.Unreachable, fault.Outage, "", true, codes.Unavailable, false},
		{keyring.OK, "", "id", true, codes.OK, true},
		{keyring.Replica, "", "id", true, codes.OK, true},
		{keyring.Outage, fault.Throttled, "id", true, codes.OK, true},
		{keyring.GraceExpired, fault.Outage, "id", true, codes.OK, false},
		{keyring.Denied, fault.Denied, "id", true, codes.OK, false},
		{keyring.Revoked, fault.Revoked, "id", true, codes.FailedPrecondition, false},
		{keyring.Revoked, fault.Revoked, "id", false, codes.OK, false},
	} {
		h := keyring.Health{State: c.state, KeyID: c.keyID}
		if c.class != "" {
			h.Reason = &fault.Error{Class: c.class, Cause: "the cause \xff"}
		}
		s, _ := newTestServer(inState{health: h}, c.stopWrites)
		resp, err := newV2(s).Status(t.Context(), &api.StatusRequest{})
		said := resp.GetHealthz() + status.Convert(err).Message()
		if status.Code(err) != c.code || (said == "ok") != c.ok || !c.ok && !strings.Contains(said, "the cause ?") ||
			err == nil && (resp.GetKeyId() != "id" || resp.GetVersion() != "v2beta1") {
			t.Errorf("%+v: got %v, %v", c, resp, err)
		}
	}
}

func TestAPanicIsAnErrorThatQuotesNothing(t *testing.T) {
	s, log := newTestServer(nil, true)
	err := s.method("v2", fault.Decrypt).handle(t.Context(), "", func(context.Context) (string, error) { panic("SECRET") })
	if status.Code(err) != codes.Unavailable || strings.Contains(err.Error()+log.String(), "SECRET") || s.inFlight.Load() != 0 {
		t.Errorf("got %v, and the log %s", err, log)
	}
}

func TestRepeatsAreCountedAndNotLogged(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		s, log := newTestServer(nil, true)
		fail := func(class fault.Class) {
			_ = s.method("v2", fault.Decrypt).handle(t.Context(), "u1", func(context.Context) (string, error) {
				return "", &fault.Error{Class: class, RequestID: "r1"}
			})
		}
		for range 100 {
			fail(fault.Outage)
		}
		fail(fault.Denied)
		time.Sleep(repeatEvery)
		fail(fault.Outage)
		if strings.Count(log.String(), "uid=u1 aws_request_id=r1") != 3 || !strings.Contains(log.String(), "suppressed=99") {
			t.Error(log)
		}
	})
}
