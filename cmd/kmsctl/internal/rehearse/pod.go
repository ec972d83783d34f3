package rehearse

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/newfile"
)

// spareNamespace does not exist, so the kubelet runs a spare pod without a mirror
// pod, and nothing that looks at the cluster takes it for a plugin.
const spareNamespace = "kmsctl-rehearsal"

func (s *spare) startPod(stage StagedNode, server *deployment.APIServer, p *deployment.Plugin, v variation, arguments func(*deployment.Plugin) []string) (watcher, error) {
	pod, err := s.pod(stage, p, v, arguments)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(pod)
	if err != nil {
		return nil, err
	}
	if err := v.check(s.manifest(), text, stage.Tree); err != nil {
		return nil, err
	}
	if err := newfile.ReplaceDurably(s.manifest(), "", newfile.Access{Mode: 0o600, UID: -1, GID: -1}, newfile.Bytes(text)); err != nil {
		return nil, err
	}
	return watchPod(stage.Tree, server, s.name, p.Container.Get("image").Text()), nil
}

// pod returns the plugin's pod, less all that could touch the running one.
func (s *spare) pod(stage StagedNode, p *deployment.Plugin, v variation, arguments func(*deployment.Plugin) []string) (*corev1.Pod, error) {
	pod, err := decodePod(p.Pod)
	if err != nil {
		return nil, err
	}
	// Before they were fields, seccomp and AppArmor were annotations.
	maps.DeleteFunc(pod.Annotations, func(name, _ string) bool { return !strings.Contains(name, ".security.") })
	pod.ObjectMeta = metav1.ObjectMeta{Name: s.name, Namespace: spareNamespace, Annotations: pod.Annotations}
	spec := &pod.Spec
	spec.TerminationGracePeriodSeconds, spec.ActiveDeadlineSeconds = new(int64(1)), new(int64(lifetime.Seconds()))

	own := p.Container.Get("name").Text()
	leftOut := func(c corev1.Container) bool {
		// Only kube-apiserver and plugins have a Program.
		serves := slices.ContainsFunc(p.Pod.Processes, func(other *deployment.Process) bool {
			return other.Container.Get("name").Text() == c.Name && other.Program != ""
		})
		return c.Name == own || serves || v.besideRunning
	}
	all := slices.Concat(spec.InitContainers, spec.Containers)
	container := all[slices.IndexFunc(all, func(c corev1.Container) bool { return c.Name == own })]
	container.RestartPolicy = nil
	v.applyToContainer(&container, p, arguments)
	container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: spareNamespace, MountPath: s.dir(), ReadOnly: true})
	spec.InitContainers = slices.DeleteFunc(spec.InitContainers, leftOut)
	spec.Containers = append(slices.DeleteFunc(spec.Containers, leftOut), container)
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			makeUnobtrusive(&containers[i])
		}
	}

	for _, volume := range spec.Volumes {
		if volume.HostPath != nil && slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name }) {
			if err := s.prepareVolume(stage, volume.HostPath); err != nil {
				return nil, err
			}
		}
	}
	// The folder is gone after a reboot, and the kubelet then never starts the pod.
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: spareNamespace, VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: s.dir(), Type: new(corev1.HostPathDirectory)},
	}})
	return pod, nil
}

// decodePod reads a manifest as the kubelet does: case counts, and unknown fields are dropped.
func decodePod(manifest *deployment.Pod) (*corev1.Pod, error) {
	if !manifest.Bare() {
		return nil, errors.New("its manifest is not that of a Pod")
	}
	text, err := yamlfile.Marshal(manifest.Draft())
	if err != nil {
		return nil, err
	}
	data, err := yaml.YAMLToJSON([]byte(text))
	if err != nil {
		return nil, err
	}
	pod := new(corev1.Pod)
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, pod); err != nil {
		return nil, fmt.Errorf("the kubelet would refuse its manifest: %w", err)
	}
	return pod, nil
}

func (v variation) applyToContainer(c *corev1.Container, p *deployment.Plugin, arguments func(*deployment.Plugin) []string) {
	literal := strings.NewReplacer("$", "$$").Replace // the kubelet expands $(NAME)
	env := maps.Clone(v.env)
	if p.InScript {
		// The script's other commands may touch the real socket or its log, so its shell runs only the plugin.
		c.Command, c.Args = []string{p.Wrapper, "-c", `exec "$@"`, "sh", p.Program}, nil
		if !strings.HasSuffix(p.Wrapper, "sh") { // a launcher, which starts the shell
			c.Command = slices.Insert(c.Command, 1, "sh")
		}
		for _, arg := range arguments(p) {
			c.Args = append(c.Args, literal(arg))
		}
		for name, value := range p.Env {
			if _, overridden := env[name]; !overridden && deployment.Known(value) {
				env[name] = value
			}
		}
	}
	words := v.apply(slices.Concat(c.Command, c.Args))
	if len(c.Command) > 0 {
		c.Command, c.Args = words, nil
	} else {
		c.Args = words
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: literal(env[name])}) // the last one counts
	}
}

// makeUnobtrusive drops what would reach the running plugin's port, or have the kubelet evict a pod to make room.
func makeUnobtrusive(c *corev1.Container) {
	c.Ports, c.Lifecycle, c.LivenessProbe, c.ReadinessProbe, c.StartupProbe = nil, nil, nil, nil, nil
	c.Resources.Requests = corev1.ResourceList{}
	for name := range c.Resources.Limits {
		c.Resources.Requests[name] = resource.Quantity{}
	}
	c.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
}

// prepareVolume lets a mount find what the stage will have placed. It fails for
// one that the kubelet would wait on for good.
func (s *spare) prepareVolume(stage StagedNode, volume *corev1.HostPathVolumeSource) error {
	here := stage.Tree.Real(volume.Path)
	if file, changed, err := stage.copyIfChanged(here, s.dir()); changed {
		volume.Path = file
		return err
	}
	_, err := os.Stat(here)
	if !errors.Is(err, fs.ErrNotExist) || volume.Type == nil || *volume.Type == "" || strings.HasSuffix(string(*volume.Type), "OrCreate") {
		return nil
	}
	holds := func(f PendingFile) bool {
		_, below := deployment.Below(here, stage.Tree.Real(path.Dir(f.Path)))
		return below
	}
	if *volume.Type != corev1.HostPathDirectory || !slices.ContainsFunc(stage.Files, holds) {
		return fmt.Errorf("it mounts %s, which this node lacks", volume.Path)
	}
	volume.Type = new(corev1.HostPathDirectoryOrCreate)
	return nil
}
