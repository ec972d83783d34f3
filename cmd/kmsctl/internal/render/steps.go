package render

import (
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// stepsData is what the template of a plan's steps needs.
type stepsData struct {
	*Installation
	Plan *plan.Plan
	// Kept is what still only reads at the end.
	Kept []string
	// Grants says that IAM must allow more first, and Narrows that it may allow less afterwards.
	Grants, Narrows bool
	// Cluster is the name of a kops Cluster, and OurImage is this project's plugin, where they are known.
	Cluster, OurImage string
}

// addPlanAndSteps adds the files beside the stages' folders.
func (s *stager) addPlanAndSteps() error {
	narrow, err := s.narrowPolicy()
	if err != nil {
		return err
	}
	if narrow != "" {
		s.staged.Files = append(s.staged.Files, Output{Name: plan.NarrowPolicyFile, Content: narrow})
	}
	text, err := s.staged.Plan.Marshal()
	if err != nil {
		return err
	}
	data := stepsData{
		Installation: &s.Installation, Plan: s.staged.Plan, Kept: s.Route.Kept(s.Edited.Plugin),
		Grants: len(s.staged.Grants) > 0, Narrows: narrow != "",
	}
	if installer := s.Today.Installer; installer != nil && installer.Installer == deployment.Kops {
		data.Cluster = installer.Document().Get("metadata", "name").Text()
	}
	for n := range s.Route.Steps {
		if plugin := s.pluginAt(n); plugin != nil && !plugin.Upstream {
			data.OurImage = plugin.Program
		}
	}
	var steps strings.Builder
	err = newRenderer(&s.Installation).templates.ExecuteTemplate(&steps, "plan-steps.tmpl", data)
	s.staged.Files = append(s.staged.Files, Output{plan.PlanFile, text, s.staged.CarriesSecret}, Output{Name: StepsFile, Content: steps.String()})
	return err
}

// KmsctlImage returns the image of kmsctl that is published beside the plugin's,
// or "" if that one has no tag to go by.
func KmsctlImage(plugin string) string {
	tagged, _, _ := strings.Cut(plugin, "@")
	colon := strings.LastIndex(tagged, ":")
	if colon <= strings.LastIndex(tagged, "/") {
		return ""
	}
	return tagged[:colon] + ":kmsctl-" + tagged[colon+1:]
}

// kopsName is the flag that keeps kops from following kubectl's current context.
func kopsName(cluster string) (string, error) {
	if cluster == "" {
		return `--name "${CLUSTER:?}"`, nil
	}
	word, err := shellWord(cluster)
	return "--name " + word, err
}

// nodeImage is the flag with which kmsctl reaches nodes that run a plugin of that image.
func nodeImage(plugin string) (string, error) {
	if KmsctlImage(plugin) == "" {
		return `--node-image "${KMSCTL_IMAGE:?}"`, nil
	}
	word, err := shellWord(KmsctlImage(plugin))
	return "--node-image " + word, err
}

// KopsRole is the IAM role that kops gives the control plane, or "" if that is not known.
func (d stepsData) KopsRole() string {
	const longestRole = 64 // beyond which kops shortens the name
	if role := "masters." + d.Cluster; d.Cluster != "" && len(role) <= longestRole {
		return role
	}
	return ""
}
