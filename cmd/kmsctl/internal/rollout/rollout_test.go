package rollout_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

var changes = map[string]change{
	"first encryption": firstEncryption, "move on v2": moveOnV2, "move on v1": moveOnV1,
	"by reload": byReload, "from a local key": fromLocalKey, "packaged unit": packagedUnit,
}

func simulate(t *testing.T, c change, seed uint64, test func(*testing.T, *world)) {
	t.Helper()
	p, configs := c.plan(t)
	synctest.Test(t, func(t *testing.T) {
		test(t, newWorld(t, c, p, configs, seed))
		time.Sleep(time.Minute) // an installer may still be at work
	})
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got the error %v, want one with %q", err, text)
		}
	}
}

// killAtEveryChange kills a run after each thing that it does, lets some time
// pass, and runs it again, until one ends by itself. A run that only repeats what
// an earlier one did is allowed one change more.
func (w *world) killAtEveryChange(edits ...func(*rollout.Rollout)) (report rollout.Report, kills int, err error) {
	done := map[string]bool{}
	for allowed := 1; kills < 1000; kills++ {
		w.changesLeft = allowed
		if report, err = w.run(edits...); !w.killed {
			break
		}
		var pause time.Duration
		w.with(func() {
			last := w.changes[len(w.changes)-1]
			if allowed++; last == "rewrite" || !done[w.fingerprint()] {
				allowed = 1
			}
			done[w.fingerprint()] = true
			pause = w.some(8 * time.Second)
		})
		time.Sleep(pause)
	}
	w.changesLeft = -1
	return report, kills, err
}

// fingerprint stands for the nodes' files, the contents of a step's journal aside.
func (w *world) fingerprint() string {
	var b strings.Builder
	for _, n := range w.nodes {
		for _, path := range slices.Sorted(maps.Keys(n.files)) {
			if b.WriteString(n.name + path); strings.HasPrefix(path, "/etc") {
				b.Write(n.files[path].Data)
			}
		}
	}
	return b.String()
}

func TestKilledAtEveryStep(t *testing.T) {
	for name, c := range changes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, c, 1, func(t *testing.T, w *world) {
				report, kills, err := w.killAtEveryChange()
				w.wantDone(report, err)
				// Each node begins, writes and ends each stage.
				if least := 3 * 3 * (len(w.plan.Stages) - 1); kills < least {
					t.Errorf("it was killed %d times, want at least %d", kills, least)
				}
				t.Logf("killed %d times", kills)
			})
		})
	}
}

func TestKilledAtRandom(t *testing.T) {
	for seed, name := range slices.Sorted(maps.Keys(changes)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, changes[name], uint64(seed), func(_ *testing.T, w *world) {
				for {
					w.with(func() { w.callsLeft = 1 + w.random.IntN(80) })
					if report, err := w.run(); !w.killed {
						w.wantDone(report, err)
						return
					}
				}
			})
		})
	}
}

func TestANodeThatFailsIsPutBack(t *testing.T) {
	for name, c := range map[string]struct {
		change
		plugin, server int
	}{
		"a first plugin": {firstEncryption, 1, 0}, "a first configuration": {firstEncryption, 0, 1}, "a server that is to write": {moveOnV1, 0, 2},
		"a first service": {fromLocalKey, 0, 1}, "a packaged service": {packagedUnit, 1, 0}, "a reload": {byReload, 0, 2}, "the last plugin": {moveOnV2, 3, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			simulate(t, c.change, 2, func(t *testing.T, w *world) {
				b, stage := w.nodes[1], c.plugin+c.server
				w.with(func() { b.brokenPlugin, b.brokenServer = c.plugin, c.server })
				report, err := w.run()
				wantError(t, err, "b: ", "is back at stage", "and ready")
				if report.PutBack != "b" || report.Complete || !slices.Equal(report.Stages[stage-1].Nodes, []string{"a"}) {
					t.Fatalf("the report is %+v", report)
				}
				var before string
				var made int
				w.with(func() {
					before, made = w.fingerprint(), len(w.changes)
					if !maps.EqualFunc(b.files, w.nodes[2].files, func(x, y *node.InstalledFile) bool { return slices.Equal(x.Data, y.Data) }) {
						t.Fatal("b lacks the files that c still has")
					}
				})

				// The same again, killed after each change on the way there and back.
				_, _ = w.run()
				for allowed, steps := 1, len(w.changes)-made; allowed <= steps; allowed++ {
					w.changesLeft = allowed
					_, _ = w.run()
					w.changesLeft = -1
					_, err := w.run()
					wantError(t, err, "is back at stage", "and ready")
					w.with(func() {
						if w.fingerprint() != before {
							t.Fatalf("killed after %d changes, it left other files: %q", allowed, w.changes[made:])
						}
					})
				}
				w.with(func() { b.brokenPlugin, b.brokenServer = 0, 0 })
				w.wantDone(w.run())
			})
		})
	}
}

func TestTheOnlyServerInReachIsRescued(t *testing.T) {
	simulate(t, firstEncryption, 3, func(t *testing.T, w *world) {
		a := w.nodes[0]
		w.with(func() { w.apiNeeds, a.brokenServer = a, 1 })
		w.changesLeft = 5 // the backup, the journal, and three files
		_, _ = w.run()
		time.Sleep(time.Minute)
		report, err := w.run()
		wantError(t, err, "does not start", "back at stage 0, and ready")
		if w.wantAt(0); report.PutBack != "a" {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestNothingChangesUnlessAllIsWell(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*world, *rollout.Rollout)
		want  string
	}{
		"a dry run":                 {func(_ *world, r *rollout.Rollout) { r.DryRun = true }, ""},
		"no consent":                {func(_ *world, r *rollout.Rollout) { r.Confirm = func(string) error { return errors.New("no") } }, "no"},
		"a node left out":           {func(_ *world, r *rollout.Rollout) { r.Nodes = r.Nodes[:2] }, "the API server c is on none of the nodes"},
		"a node named twice":        {func(_ *world, r *rollout.Rollout) { r.Nodes[2] = "a.example.com" }, "are one machine"},
		"a node of another cluster": {func(w *world, r *rollout.Rollout) { r.API = without{w, "c"} }, "c: its kube-apiserver is not among those"},
		"a denied key":              {func(w *world, _ *rollout.Rollout) { w.denied = "c" }, "nothing was stopped: c: access denied"},
		"a server down":             {func(w *world, _ *rollout.Rollout) { w.nodes[2].server.stage = -1 }, "c: kube-apiserver is not running"},
		"an edited file": {func(w *world, _ *rollout.Rollout) { w.nodes[1].files[configFile].Data = []byte(config(aescbc)) },
			"b: " + configFile + " is neither"},
		"a file that no server has read": {func(w *world, _ *rollout.Rollout) { w.nodes[1].files[configFile].Modified = time.Now() },
			"b: the EncryptionConfiguration was saved after"},
		"another plan's step": {func(w *world, _ *rollout.Rollout) {
			w.nodes[0].files["/var/lib/kmsctl/rollout-step.json"] = &node.InstalledFile{Data: []byte(`{"Plan": "other"}`)}
		}, "another plan"},
		"no backup": {func(_ *world, r *rollout.Rollout) {
			r.Transport, r.Nodes, r.Offer = nil, nil, func(string) bool { return false }
		}, "--have-backup"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, moveOnV2, 4, func(t *testing.T, w *world) {
				report, err := w.run(func(r *rollout.Rollout) { w.with(func() { c.spoil(w, r) }) })
				if c.want != "" || err != nil {
					wantError(t, err, c.want)
				}
				if len(w.changes) > 0 || report.Began || report.Complete || report.DryRun != (err == nil) {
					t.Errorf("it made the changes %q, and reported %+v", w.changes, report)
				}
			})
		})
	}
}

func TestNothingIsDroppedWithoutProof(t *testing.T) {
	for name, c := range map[string]change{"a provider": firstEncryption, "a key": moveOnV2} {
		t.Run(name, func(t *testing.T) {
			simulate(t, c, 5, func(t *testing.T, w *world) {
				w.with(func() { w.objects[3].stuck = true })
				_, err := w.run()
				wantError(t, err, "nothing more was changed", "object 3")
				w.wantAt(2)
				w.with(func() { w.objects[3].stuck = false })
				w.wantDone(w.run())
				if w.backups != 1 {
					t.Errorf("it took %d backups, want one, before the first change", w.backups)
				}
			})
		})
	}
}

// editing changes each answer.
type editing struct {
	*world
	edit func(*node.Answer)
}

func (e editing) Call(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	answer, err := e.world.Call(ctx, name, r)
	e.edit(&answer)
	return answer, err
}

func TestAnEmptyEtcdProvesNothing(t *testing.T) {
	simulate(t, moveOnV2, 5, func(t *testing.T, w *world) {
		report, err := w.run(func(r *rollout.Rollout) {
			r.Transport = editing{w, func(a *node.Answer) { a.Stored.Objects = 0 }}
		})
		if wantError(t, err, "nothing is proven"); report.Complete {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestAProofNamesTheEtcdMembersThatItMissed(t *testing.T) {
	simulate(t, moveOnV2, 5, func(t *testing.T, w *world) {
		var warnings string
		w.wantDone(w.run(func(r *rollout.Rollout) {
			r.Warn = func(line string) { warnings += line + "\n" }
			r.Transport = editing{w, func(a *node.Answer) { a.Stored.Unread = []string{"etcd-c (timed out)"} }}
		}))
		must.Contain(t, warnings, "etcd member etcd-c (timed out)")
	})
}

func TestANodeThatIsStagesBehindStopsIt(t *testing.T) {
	simulate(t, firstEncryption, 6, func(t *testing.T, w *world) {
		w.wantDone(w.run())
		w.with(func() {
			c := w.nodes[2]
			c.files, c.server, c.plugin = map[string]*node.InstalledFile{serverPod: {Data: []byte(server())}}, program{stage: -1, manifest: server()}, program{stage: -1}
			w.changes = nil
		})
		_, err := w.run()
		if wantError(t, err, "c has the files of stage 0"); len(w.changes) > 0 {
			t.Errorf("it made the changes %q", w.changes)
		}
	})
}

func TestAnInstallerIsWaitedFor(t *testing.T) {
	simulate(t, kopsOnV2, 7, func(t *testing.T, w *world) {
		report, _, err := w.killAtEveryChange(w.byInstaller)
		w.wantDone(report, err)
		applied := slices.DeleteFunc(w.changes, func(change string) bool { return !strings.HasPrefix(change, "apply") })
		if !slices.IsSorted(applied) || len(applied) <= 3 {
			t.Errorf("it applied %q, want the stages in order, and some again after a kill", applied)
		}
	})
}

func TestWhatTheAPICannotShowNeedsTheUsersWord(t *testing.T) {
	simulate(t, kopsOnV1, 8, func(t *testing.T, w *world) {
		for _, stage := range []int{1, 3} {
			_, err := w.run(w.byInstaller, withoutExec, func(r *rollout.Rollout) { r.Placed = stage - 1 })
			wantError(t, err, "nothing shows", fmt.Sprint("--placed=", stage))
			w.wantAt(stage)
		}
		report, err := w.run(w.byInstaller, withoutExec, func(r *rollout.Rollout) { r.Placed = 3 })
		if w.wantDone(report, err); !report.LocalProof {
			t.Errorf("the report is %+v", report)
		}
	})
}

func (w *world) byInstaller(r *rollout.Rollout) { r.Apply = w.install }
func withoutExec(r *rollout.Rollout)            { r.Transport, r.Nodes = nil, nil }

// kops replaces the nodes for the plugin's sake, whether or not it was given the new configuration.
func TestAForgottenConfigurationIsNoSuccess(t *testing.T) {
	simulate(t, kopsOnV1, 12, func(t *testing.T, w *world) {
		w.with(func() { w.forgotten = 3 })
		// The user's word does not outweigh a node's file.
		_, err := w.run(w.byInstaller, func(r *rollout.Rollout) { r.Placed = 3 })
		wantError(t, err, "the EncryptionConfiguration on a does not have stage 3")
		_, err = w.run(w.byInstaller, withoutExec, func(r *rollout.Rollout) { r.Placed = 2 })
		wantError(t, err, "nothing shows that it has the EncryptionConfiguration of stage 3")
		w.with(func() { w.forgotten = 0 })
		w.wantDone(w.run(w.byInstaller))
	})
}

// without is a cluster that lacks one node's API server.
type without struct {
	*world
	name string
}

func (w without) Servers(ctx context.Context) ([]rollout.Server, error) {
	servers, err := w.world.Servers(ctx)
	return slices.DeleteFunc(servers, func(s rollout.Server) bool { return s.Address == w.name }), err
}

func (w without) Writers(ctx context.Context, _ plan.Stage, _ bool) ([]rollout.Server, error) {
	return w.Servers(ctx)
}

func TestAnInstallerIsNotStartedUnlessAllIsWell(t *testing.T) {
	for want, spoil := range map[string]func(*world, *rollout.Rollout){
		"are one machine":                          func(_ *world, r *rollout.Rollout) { r.Nodes[2] = "b" },
		"the API server c is on none of the nodes": func(_ *world, r *rollout.Rollout) { r.Nodes = r.Nodes[:2] },
		"c: its kube-apiserver is not among those": func(w *world, r *rollout.Rollout) { r.API = without{w, "c"} },
		// In these the plan was made from files that lack one of the cluster's providers.
		"see the EncryptionConfiguration on a": func(w *world, _ *rollout.Rollout) {
			w.configs[0] = []byte(config("{identity: {}}, " + aescbc))
			w.nodes[0].loaded = w.configs[0]
		},
		"stage 1 is not proven to read": func(_ *world, r *rollout.Rollout) {
			withoutExec(r)
			r.Local = func(context.Context, node.Request) node.Answer {
				return node.Answer{Stored: node.Stored{Obstacles: []string{"1 object would not open"}}}
			}
		},
	} {
		simulate(t, kopsOnV2, 13, func(t *testing.T, w *world) {
			report, err := w.run(w.byInstaller, func(r *rollout.Rollout) { w.with(func() { spoil(w, r) }) })
			if wantError(t, err, want); len(w.changes) > 0 || report.Began {
				t.Errorf("%s: it made the changes %q", want, w.changes)
			}
		})
	}
}

func TestByHandItStopsAtEachStage(t *testing.T) {
	simulate(t, kopsOnV2, 9, func(t *testing.T, w *world) {
		for stage := 1; stage <= 3; stage++ {
			// The user's word does not outweigh a server that lacks the stage.
			_, err := w.run(withoutExec, func(r *rollout.Rollout) { r.Placed = 3 })
			if pending, ok := errors.AsType[rollout.PendingError](err); !ok || pending.Stage != stage {
				t.Fatalf("got %v, want to be asked for stage %d", err, stage)
			}
			if err := w.install(t.Context(), stage); err != nil {
				t.Fatal(err)
			}
			w.wantAt(stage)
		}
		w.wantDone(w.run(withoutExec, func(r *rollout.Rollout) { r.Placed = 3 }))
	})
}

// A service has no mirror pod, and its new binary changes nothing that the API shows.
func TestByHandANewBinaryNeedsTheUsersWord(t *testing.T) {
	c := change{"systemd", packagedUnit.files, []string{"--binary", "/opt/bin/aws-encryption-provider", "--kubernetes-version", "1.34"}}
	simulate(t, c, 10, func(t *testing.T, w *world) {
		_, err := w.run(withoutExec)
		wantError(t, err, "--placed=1")
	})
}

// silent is a cluster without mirror pods, whose servers do not show what they write with.
type silent struct{ *world }

func (silent) Plugins(context.Context) ([]cluster.PluginPod, error) { return nil, nil }

func (s silent) Writers(ctx context.Context, _ plan.Stage, _ bool) ([]rollout.Server, error) {
	servers, err := s.Servers(ctx)
	for _, server := range servers {
		server.Writers[0].Evidence = cluster.NoEvidence
	}
	return servers, err
}

// Such servers fit the first stage too, which cannot follow the last.
func TestAnInstallerIsNotSentBackForLackOfEvidence(t *testing.T) {
	simulate(t, fromLocalKey, 11, func(t *testing.T, w *world) {
		w.wantDone(w.run())
		_, err := w.run(func(r *rollout.Rollout) {
			r.API, r.Apply = silent{w}, func(_ context.Context, stage int) error {
				t.Errorf("it applied stage %d", stage)
				return errKilled
			}
		})
		wantError(t, err, "does not show what it writes")
	})
}
