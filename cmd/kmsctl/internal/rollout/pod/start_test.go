package pod

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// recovering is a cluster whose Node seems gone, and whose pod is made and starts at given times.
type recovering struct {
	api
	made, starts time.Time
}

func (c recovering) Get(_ context.Context, _ string, into runtime.Object) error {
	switch object := into.(type) {
	case *corev1.Node:
		object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionUnknown}}
	case *corev1.PodList:
		var pod corev1.Pod
		if time.Now().After(c.starts) {
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}}}
		}
		if time.Now().After(c.made) {
			object.Items = append(object.Items, pod)
		}
	}
	return nil
}

func TestAKubeletHasTimeFromWhenItsPodIsMade(t *testing.T) {
	for name, c := range map[string]struct {
		made, starts time.Duration
		want         error
	}{
		"the kubelet backs off":     {0, 70 * time.Second, nil},
		"the pod is also made late": {2 * time.Minute, 3 * time.Minute, nil},
		"the kubelet is gone":       {0, time.Hour, ErrCutOff},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &Pods{cluster: recovering{made: time.Now().Add(c.made), starts: time.Now().Add(c.starts)}, note: func(string) {}}
				if _, err := p.await(t.Context(), "job", "cp1"); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}

// young is a cluster that admits no pod until it has its service account.
type young struct {
	recovering
	account time.Time
}

func (c young) Create(_ context.Context, path string, _ runtime.Object) error {
	if strings.HasPrefix(path, podsPath) && time.Now().Before(c.account) {
		return apierrors.NewForbidden(corev1.Resource("pods"), "job",
			errors.New(`error looking up service account kube-system/default: serviceaccount "default" not found`))
	}
	return nil
}

func TestANewClusterHasTimeToMakeItsServiceAccount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := func(late time.Duration) error {
			p := &Pods{cluster: young{account: time.Now().Add(late)}, note: func(string) {}}
			_, err := p.start(t.Context(), "job", "cp1")
			return err
		}
		if err := start(time.Minute); err != nil {
			t.Errorf("with an account that comes after a minute: %v", err)
		}
		if err := start(time.Hour); err == nil || !strings.Contains(err.Error(), "kube-controller-manager") {
			t.Errorf("with no account, got %v, want an error that names kube-controller-manager", err)
		}
	})
}
