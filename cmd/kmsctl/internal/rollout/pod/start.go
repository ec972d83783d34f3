package pod

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
)

const (
	startLimit = 5 * time.Minute
	// silenceLimit is how long a pod may wait for a kubelet that seems gone. After
	// its API server has restarted, a kubelet may watch nothing for a minute.
	silenceLimit = 90 * time.Second
	pollTime     = 500 * time.Millisecond
	noteTime     = 20 * time.Second

	fixImage = "give --" + Flag + " the image of this kmsctl, which 'make push' publishes under the tag kmsctl-TAG"
)

// start makes a Job on the node, and returns the name of its pod once that runs.
func (p *Pods) start(ctx context.Context, name, node string) (string, error) {
	if _, err := p.isSilent(ctx, node); err != nil {
		return "", err
	}
	job := newJob(name, node, p.image)
	err := p.tryPod(ctx, job)
	if err == nil {
		err = p.cluster.Create(ctx, jobsPath, job)
	}
	switch {
	case lacksAccount(err):
		return "", fmt.Errorf("waited %s for kube-controller-manager to make the service account that pods need (%w); see that it runs, or reach the nodes with --exec", startLimit, err)
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return "", fmt.Errorf("the cluster refuses kmsctl's pod (%w); allow privileged pods and Jobs in %s, or reach the nodes with --exec", err, namespace)
	case err != nil && !apierrors.IsAlreadyExists(err):
		return "", err
	}
	return p.await(ctx, name, node)
}

// tryPod asks whether the Job's pod would be admitted, since a refusal of the
// real one shows only later, in an Event. On a new cluster, it first waits for
// the namespace's service account.
func (p *Pods) tryPod(ctx context.Context, job *batchv1.Job) error {
	trial := &corev1.Pod{ObjectMeta: job.ObjectMeta, Spec: *job.Spec.Template.Spec.DeepCopy()}
	began, noted := time.Now(), time.Time{}
	for {
		err := p.cluster.Create(ctx, podsPath+"?dryRun=All", trial)
		if !lacksAccount(err) || time.Since(began) > startLimit {
			return err
		}
		if time.Since(noted) > noteTime {
			noted = time.Now()
			p.note(trial.Spec.NodeName + ": waiting for kube-controller-manager to make the service account " + namespace + "/default")
		}
		if err := cluster.Sleep(ctx, pollTime); err != nil {
			return err
		}
	}
}

// lacksAccount goes by the text, since admission gives this refusal no reason of its own.
func lacksAccount(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), `serviceaccount "default" not found`)
}

// isSilent reports whether a node's kubelet has stopped reporting. It fails if there is no such Node.
func (p *Pods) isSilent(ctx context.Context, name string) (bool, error) {
	var node corev1.Node
	err := p.cluster.Get(ctx, "/api/v1/nodes/"+url.PathEscape(name), &node)
	if apierrors.IsNotFound(err) {
		return false, fmt.Errorf("the cluster has no Node %q; a pod reaches a node by the name that 'kubectl get nodes' shows", name)
	}
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	}), err
}

func (p *Pods) await(ctx context.Context, job, node string) (string, error) {
	began, noted := time.Now(), time.Now()
	made := began // kube-controller-manager, too, may be slow after a restart
	for {
		var list corev1.PodList
		if err := p.cluster.Get(ctx, podsPath+"?labelSelector="+url.QueryEscape(jobLabel+"="+job), &list); err != nil {
			return "", err
		}
		awaited := "kube-controller-manager to make the pod of the Job " + namespace + "/" + job
		if len(list.Items) == 0 {
			made = time.Now()
		}
		for _, pod := range list.Items {
			if err := p.failure(&pod); err != nil || isRunning(&pod) {
				return pod.Name, err
			}
			awaited = "the kubelet to start the pod " + namespace + "/" + pod.Name
		}
		if time.Since(began) > startLimit {
			return "", fmt.Errorf("waited %s for %s; see 'kubectl describe' of it, or reach the nodes with --exec", startLimit, awaited)
		}
		if time.Since(noted) > noteTime {
			if silent, _ := p.isSilent(ctx, node); silent && time.Since(made) > silenceLimit { // without an answer, the wait goes on
				return "", fmt.Errorf("%w: the node's kubelet has stopped reporting", ErrCutOff)
			}
			noted = time.Now()
			p.note(node + ": waiting for " + awaited)
		}
		if err := cluster.Sleep(ctx, pollTime); err != nil {
			return "", err
		}
	}
}

// failure says why a pod will never run, if that is known.
func (p *Pods) failure(pod *corev1.Pod) error {
	for _, status := range pod.Status.ContainerStatuses {
		switch waiting, ended := status.State.Waiting, status.State.Terminated; {
		case ended != nil:
			return fmt.Errorf("the image %s holds no kmsctl, or one of another release (%s, exit status %d, %.300q); %s",
				p.image, ended.Reason, ended.ExitCode, ended.Message, fixImage)
		case waiting == nil:
		case pullFailures[waiting.Reason]:
			return fmt.Errorf("the node cannot pull the image %s (%.500s); %s", p.image, waiting.Message, fixImage)
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return fmt.Errorf("the kubelet refuses kmsctl's pod (%s: %.500s); mend that, or reach the nodes with --exec", pod.Status.Reason, pod.Status.Message)
	}
	return nil
}

// pullFailures are the kubelet's reasons for an image that it does not get.
var pullFailures = map[string]bool{"ErrImagePull": true, "ImagePullBackOff": true, "InvalidImageName": true, "ErrImageNeverPull": true}

func isRunning(pod *corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Running != nil
}

// runs reports whether a pod that has started is still there.
func (p *Pods) runs(ctx context.Context, name string) (bool, error) {
	var pod corev1.Pod
	err := p.cluster.Get(ctx, podsPath+"/"+name, &pod)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return isRunning(&pod), err
}
