package pod

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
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
