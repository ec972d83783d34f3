package planner

import (
	"fmt"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestANewClusterEncryptsTheResourcesAskedFor(t *testing.T) {
	for resources, want := range map[string]string{
		"ConfigMaps, widgets.example.com,configmaps.": "[secrets configmaps widgets.example.com]",
		"deployments.apps,*.apps":                     "[secrets *.apps]",
		"configmaps,*.*":                              "[*.*]",
	} {
		o := parse(t, append(install, "--kubernetes-version=1.34", "--resources="+resources)...)
		o.Target = render.TargetNamed("pod")
		generated, _, err := Install(o)
		must.Do(t, err)
		text := (&Result{render.Staged{Files: generated}}).text(render.ConfigFile)
		must.Equal(t, resources, fmt.Sprint(must.Get(encconfig.Parse("", []byte(text)))[0].Resources), want)
		must.Equal(t, "the providers of Secrets", providersOf(t, text, "secrets"), "aws-kms-v2 identity")
	}
}

func TestResourcesThatWouldNotBeEncryptedAreRefused(t *testing.T) {
	today := node(rule("secrets", kms("v1", "one", "a")))
	for resources, want := range map[string]string{
		"configmap": "not a built-in resource", "deployments": "give deployments.apps", "configmaps.v1": "give configmaps",
		"*": "is not a resource", "README.md x": "is not a resource", "events.events.k8s.io": "give events", "": "it is empty",
	} {
		today.refuses(t, want, "--resources="+resources)
	}
	today.refuses(t, "only from 1.27", "--resources=*.apps", "--kubernetes-version=1.26")
	today.refuses(t, "custom resource", "--resources=widgets.example.com", "--kubernetes-version=1.25")
}

func TestResourcesOnlyAdd(t *testing.T) {
	today := node(secretsOnA + rule("events leases.coordination.k8s.io", identity))
	first := today.change(t, "--resources=configmaps,leases.coordination.k8s.io")
	must.Equal(t, "the stages", first.purposes(), "today read write+ forget")
	must.Equal(t, "Secrets are rewritten", first.Plan.Stages[2].Rules[0].Affected, false)
	today = today.after(t, first)
	must.Equal(t, "leaving them out", today.change(t).NothingToChange(), true)

	all := today.change(t, "--resources=*.*")
	must.Contain(t, fmt.Sprint(all.Warnings), "masks the wildcard, so events are still written as plaintext")
	today = today.after(t, all)
	for resource, want := range map[string]string{
		"secrets": "one", "events": "identity", "leases.coordination.k8s.io": "aws-kms-v2", "configmaps": "aws-kms-v2-2", "pods": "aws-kms-v2-3",
	} {
		must.Equal(t, resource, providersOf(t, today[configPath], resource), want)
	}
	must.Equal(t, "what a wildcard covers", today.change(t, "--resources=*.apps,pods").NothingToChange(), true)
}

func TestOffEndsWithoutThePlugin(t *testing.T) {
	today := twoSockets(secretsOnA+rule("configmaps", kms("v1", "two", "b"))+rule("pods", aescbc, kms("v2", "three", "a")), keyA+","+keyB)
	result := today.change(t, "--off")
	must.Equal(t, "the stages", result.purposes(), "today read write+ forget remove")
	must.Equal(t, "what is decrypted and retired", fmt.Sprint(result.Plan.Decrypts, result.Plan.RetiredKeys), fmt.Sprint("[secrets configmaps] [", keyA, " ", keyB, "]"))
	must.Contain(t, result.text(render.StepsFile), "DECRYPTS secrets, configmaps", "/"+pluginPath+" is deleted")
	after := today.after(t, result)
	must.Equal(t, "the plugin's pod", after[pluginPath], "")
	must.Equal(t, "Secrets", providersOf(t, after[configPath], "secrets"), "identity")
	must.Equal(t, "pods", providersOf(t, after[configPath], "pods"), "key1")
	must.Equal(t, "once more", after.change(t, "--off").NothingToChange(), true)
	must.Equal(t, "on again", after.change(t, install...).purposes(), "today read write+ forget")
	after.refuses(t, "no plugin is among", "--off", "--resources=pods")
	today.refuses(t, "--key would", "--off", "--key="+keyC)
}

func TestOffOnEveryInstaller(t *testing.T) {
	for _, today := range []files{kopsCluster("1.34.3"), controlPlane("1.28.4")} {
		installed := today.change(t, install...)
		result := installed.folder(installed.lastStage()).change(t, "--off")
		must.Equal(t, "the stages", result.purposes(), "today read write+ forget remove")
		lacks(t, fmt.Sprint(result.folder(result.lastStage())), newImage)
	}
	service := files{serverUnit: "[Service]\nExecStart=/usr/bin/kube-apiserver\n"}
	service = service.after(t, service.change(t, asService...))
	removal := service.change(t, "--off", "--kubernetes-version=1.34").lastStage().Plugin
	must.Equal(t, "the removal", fmt.Sprint(removal.Restart, " ", removal.Unit, removal.Files[0].Absent), "systemd "+render.UnitFile+"true")

	const own, packaged = "etc/systemd/system/" + render.UnitFile, "usr/lib/systemd/system/" + render.UnitFile
	service[packaged] = service[own]
	delete(service, own)
	must.Contain(t, fmt.Sprint(service.change(t, "--off", "--kubernetes-version=1.34").Warnings), "systemctl disable --now")
}

// Two rules cannot each have a provider of one name, so in between the resource is in both.
func TestOffForSomeResourcesOfARule(t *testing.T) {
	today := node(rule("secrets configmaps", kms("v2", "one", "a")))
	result := today.change(t, "--off", "--resources=configmaps")
	for n, want := range []string{"one", "one identity", "identity one", "identity"} {
		text := result.text(result.Plan.Stages[n].Dir + "/" + render.ConfigFile)
		must.Equal(t, "ConfigMaps", providersOf(t, text, "configmaps"), want)
		must.Equal(t, "Secrets", providersOf(t, text, "secrets"), "one")
	}
	must.Equal(t, "the stages", result.purposes(), "today read write+ forget")
	node(rule("secrets configmaps", kms("v2", "one", "a"), identity)).change(t, "--off", "--resources=configmaps")
	node(rule("*.*", kms("v2", "one", "a"))).refuses(t, "decrypt all of it with --resources '*.*'", "--off", "--resources=configmaps")

	local := node(secretsOnA + rule("*.*", aescbc))
	after := local.after(t, local.change(t, "--off", "--resources=pods"))
	must.Equal(t, "pods and the rest", providersOf(t, after[configPath], "pods")+" "+providersOf(t, after[configPath], "nodes"), "identity key1")
}
