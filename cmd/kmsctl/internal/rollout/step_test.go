package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestANodeGoesBackWithNobodyWatching(t *testing.T) {
	for name, c := range map[string]struct {
		change
		spoil func(*simNode)
		cause string
	}{
		"a plugin that does not start":  {moveOnV2, func(n *simNode) { n.brokenPlugin = 1 }, "does not serve"},
		"a server without the flag":     {firstEncryption, func(n *simNode) { n.overridden = true }, "without --encryption-provider-config"},
		"a socket that it may not open": {firstEncryption, func(n *simNode) { n.shutOut = true }, "cannot open the socket"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c.change, 1, func(t *testing.T, w *world) {
				a, began := w.nodes[0], time.Now()
				w.with(func() { c.spoil(a) })
				state := node.Do(t.Context(), a, a, node.Request{Action: node.Enter, Plan: w.plan, Stage: 1, Wait: time.Hour}).State
				if state.Step == nil || state.Step.Phase != node.Returned || state.Problem != "" || time.Since(began) > time.Minute {
					t.Fatalf("after %s the node is %+v, in the step %+v", time.Since(began), state, state.Step)
				}
				must.Contain(t, state.Step.Cause, c.cause)
			})
		})
	}
}

func TestARequestThatWasHeldUpChangesNothing(t *testing.T) {
	simulate(t, moveOnV2, 1, func(t *testing.T, w *world) {
		w.wantDone(w.run())
		a, made := w.nodes[0], len(w.changes)
		for stage := 1; stage < len(w.plan.Stages); stage++ {
			for _, action := range []node.Action{node.Enter, node.Back, node.Finish} {
				node.Do(t.Context(), a, a, node.Request{Action: action, Plan: w.plan, Stage: stage})
			}
		}
		if len(w.changes) > made {
			t.Errorf("it made the changes %q", w.changes[made:])
		}
	})
}

func TestALostAnswerIsAskedForAgain(t *testing.T) {
	simulate(t, moveOnV2, 1, func(t *testing.T, w *world) {
		lost := map[string]bool{"": true}
		w.lose = func(r node.Request) bool {
			defer func() { lost[r.ID] = true }()
			return !lost[r.ID]
		}
		if w.wantDone(w.run()); len(lost) < 10 {
			t.Errorf("only %d answers were lost", len(lost))
		}
	})
}

func TestAFirstEncryptionTakesFewLogins(t *testing.T) {
	simulate(t, firstEncryption, 1, func(t *testing.T, w *world) {
		w.with(func() { w.reportsHash = true })
		w.wantDone(w.run())
		for name, logins := range w.logins {
			if logins > 25 {
				t.Errorf("%s had %d logins", name, logins)
			}
		}
	})
}

func TestTheBackupGoesOnceTheChangeIsProven(t *testing.T) {
	for _, keep := range []bool{false, true} {
		simulate(t, moveOnV2, 1, func(t *testing.T, w *world) {
			options := func(r *rollout.Rollout) { r.KeepBackup = keep }
			w.with(func() { w.objects[3].stuck = true })
			if report, err := w.run(options); err == nil || len(report.BackupsLeft) != 1 || w.record == nil {
				t.Fatalf("an unfinished change gave %v, %+v and the record %+v", err, report, w.record)
			}
			w.with(func() { w.objects[3].stuck = false })
			report, err := w.run(options)
			if w.wantDone(report, err); w.nodes[0].hasBackup != keep || report.BackupRemoved == keep || (len(report.BackupsLeft) == 1) != keep {
				t.Errorf("with --keep-backup=%t the report is %+v", keep, report)
			}
		})
	}
}

func TestAChangeThatNoNodeTookLeavesNothingBehind(t *testing.T) {
	simulate(t, moveOnV2, 1, func(t *testing.T, w *world) {
		w.with(func() { w.nodes[0].brokenPlugin = 1 })
		_, err := w.run()
		if wantError(t, err, "back at stage 0"); w.record != nil || w.nodes[0].hasBackup {
			t.Errorf("it left the record %+v, or the backup", w.record)
		}
	})
}

func TestAHookThatFailsIsRunAgain(t *testing.T) {
	for _, failing := range []string{"-b1", "+b1"} {
		simulate(t, moveOnV2, 1, func(t *testing.T, w *world) {
			var calls []string
			hook := func(sign string) rollout.Hook {
				return func(_ context.Context, name string, stage int) error {
					call := fmt.Sprint(sign, name, stage)
					again := slices.Contains(calls, call)
					if calls = append(calls, call); call == failing && !again {
						return errors.New("exit status 1")
					}
					return nil
				}
			}
			hooks := func(r *rollout.Rollout) { r.BeforeNode, r.AfterNode = hook("-"), hook("+") }
			_, err := w.run(hooks)
			wantError(t, err, "-node failed for b")
			w.wantDone(w.run(hooks))
			must.Contain(t, strings.Join(calls, " "), strings.Replace("-a1 +a1 -b1 +b1 -c1 +c1 -a2", failing, failing+" "+failing, 1))
		})
	}
}

func TestEveryStageIsProvenWhateverThePlanSays(t *testing.T) {
	simulate(t, firstEncryption, 1, func(t *testing.T, w *world) {
		w.with(func() {
			for i := range w.plan.Stages {
				w.plan.Stages[i].Prove, w.plan.Stages[i].Rewrite = false, false
			}
		})
		_, err := w.run()
		wantError(t, err, "stage 3 is not proven", "would not open")
		w.wantAt(2)
	})
}

func TestRestart(t *testing.T) {
	restart := func(r *rollout.Rollout) { r.Restart = true }
	for name, c := range map[string]change{
		"pods": {"kubeadm", moveOnV2.files, nil}, "units": {"systemd", packagedUnit.files, []string{"--kubernetes-version", "1.34"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c, 1, func(t *testing.T, w *world) {
				began := time.Now()
				w.with(func() { w.objects[3], w.mayNotRead = object{provider: plan.ProviderSummary{Kind: "aescbc"}}, true })
				_, err := w.run(restart)
				if wantError(t, err, "nothing was restarted", "object 3"); len(w.changes) > 0 {
					t.Fatalf("it made the changes %q", w.changes)
				}
				w.with(func() { w.objects[3], w.mayNotRead = w.objects[2], false })
				report, err := w.run(restart)
				w.wantDone(report, err)
				for _, n := range w.nodes {
					if !n.plugin.started.After(began) || !n.server.started.After(n.plugin.started) || len(report.Restarted) != 3 {
						t.Errorf("%s has %+v and %+v, after %+v", n.name, n.plugin, n.server, report)
					}
				}
			})
		})
	}
}

func TestTurningItOffRemovesThePlugin(t *testing.T) {
	c := change{"kubeadm", moveOnV2.files, []string{"--off"}}
	simulate(t, c, 1, func(t *testing.T, w *world) {
		report, _, err := w.killAtEveryChange()
		w.wantDone(report, err)
		for _, n := range w.nodes {
			if n.plugin.runs() || n.files["/etc/kubernetes/manifests/kms.yaml"] != nil {
				t.Errorf("%s still has the plugin", n.name)
			}
		}
	})
}

// A stage that only drops identity changes nothing that the API shows before Kubernetes 1.34.
func TestAWrongPlacedIsNoSuccess(t *testing.T) {
	for _, reportsHash := range []bool{false, true} {
		simulate(t, kopsOnV2, 1, func(t *testing.T, w *world) {
			w.with(func() { w.reportsHash = reportsHash })
			placed := func(r *rollout.Rollout) { r.Placed = 3 }
			for stage := 1; stage <= 2; stage++ {
				_, _ = w.run(withoutExec)
				must.Do(t, w.install(t.Context(), stage))
				w.wantAt(stage)
			}
			for range 2 {
				report, err := w.run(withoutExec, placed)
				if pending, ok := errors.AsType[rollout.PendingError](err); !ok || pending.Stage != 3 || report.Complete {
					t.Fatalf("got %v and %+v, want to be asked for stage 3", err, report)
				}
			}
			must.Do(t, w.install(t.Context(), 3))
			w.wantAt(3)
			report, err := w.run(withoutExec, placed)
			if w.wantDone(report, err); (report.Unconfirmed == 0) != reportsHash {
				t.Errorf("with a hash %t, the report is %+v", reportsHash, report)
			}
		})
	}
}
