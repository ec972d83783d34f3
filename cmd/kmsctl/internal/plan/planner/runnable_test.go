package planner

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	serverUnit = "etc/systemd/system/kube-apiserver.service"
	pluginUnit = "etc/systemd/system/kms.service"
)

var (
	install    = []string{"--key=" + keyA, "--image=" + newImage}
	asService  = []string{"--key=" + keyA, "--kubernetes-version=1.34"}
	toUpstream = []string{"--to-upstream", "--image=" + upstreamImage}
)

func TestAUnitThatAnEditWouldNotReachIsRefused(t *testing.T) {
	const unit = "[Service]\nExecStart=/usr/bin/kube-apiserver --v=2\n"
	files{serverUnit: unit, serverUnit + ".d/flags.conf": "[Service]\nExecStart=\nExecStart=/usr/bin/kube-apiserver\n"}.refuses(t, "flags.conf: this drop-in", asService...)
	files{"lib/systemd/system/kube-apiserver.service": unit}.refuses(t, "first copy it to /"+serverUnit, asService...)

	// With the flag in place the unit needs no edit.
	packaged := files{"lib/systemd/system/kube-apiserver.service": strings.Replace(unit, "--v=2", configFlag, 1), configPath: configOf(rule("secrets", aescbc))}
	lacks(t, packaged.change(t, asService...).text(plan.PlanFile), "/lib/systemd")
}

func TestKubeAPIServerCanOpenTheSocket(t *testing.T) {
	asUser := func(context string) files {
		return files{serverPath: server("1.34.3") + "  securityContext: {runAsUser: 65534" + context + "}\n"}
	}
	asUser("").refuses(t, "runAsGroup", install...)
	for _, context := range []string{", runAsGroup: 700", ", supplementalGroups: [700]"} {
		must.Contain(t, asUser(context).change(t, install...).text("stage-1/"+render.PodFile), "--socket-group=700")
	}

	byUmask := files{
		serverUnit: "[Service]\nUser=kube\nGroup=kube\nExecStart=/usr/bin/kube-apiserver " + configFlag + "\n",
		pluginUnit: "[Service]\nGroup=kube\nUMask=0007\nExecStart=/opt/aws-encryption-provider --listen=/run/kms/a.sock --key=" + keyA + "\n",
		configPath: configOf(secretsOnA),
	}
	must.Contain(t, byUmask.after(t, byUmask.change(t, append(asService, "--binary="+render.DefaultBinary)...))[pluginUnit], "--socket-group=kube")
	must.Equal(t, "nothing to change", byUmask.change(t, asService...).NothingToChange(), true)

	shared := node(secretsOnA, "--socket-mode=0666").with(serverPath, server("1.34.3", configFlag)+"  securityContext: {runAsUser: 700, runAsGroup: 700}\n")
	shared.refuses(t, "cannot share its socket", toUpstream...)
	must.Contain(t, fmt.Sprint(node(secretsOnA, "--socket-mode=0600").change(t, toUpstream...).Plan.Changes), "--socket-mode goes")
}

func TestANewImageGetsACommandAndProbesThatItHas(t *testing.T) {
	today := node(secretsOnA)
	elsewhere := today.replacing(pluginPath, "- /aws-encryption-provider", "- /usr/local/bin/aws-encryption-provider")
	lacks(t, elsewhere.after(t, elsewhere.change(t, "--image="+newImage))[pluginPath], "/usr/local/bin")
	must.Contain(t, elsewhere.after(t, elsewhere.change(t, "--debug"))[pluginPath], "/usr/local/bin")

	probed := func(probe string) files {
		return today.replacing(pluginPath, "    command:", "    "+probe+"\n    command:")
	}
	probed("livenessProbe: {exec: {command: [curl, localhost]}}").refuses(t, "livenessProbe runs a command", "--image="+newImage)
	probed("readinessProbe: {httpGet: {path: /readyz, port: 8083}}").refuses(t, "asks for /readyz", toUpstream...)
}

func TestCommentsStayWithWhatTheyAreAbout(t *testing.T) {
	today := node(secretsOnA, "--region # of the key\n    - eu-west-1", "--key="+keyA+" # ours", "--listen=/run/kms/a.sock").
		replacing(pluginPath, "    - --listen", "    # where kube-apiserver dials\n    - --listen").
		replacing(pluginPath, oldImage, oldImage+" # pinned\n    env:\n    - name: A\n      value: old # why")
	after := today.after(t, today.change(t, "--key="+keyB, "--image="+newImage, "--env=A=new"))
	must.Contain(t, after[pluginPath], keyB+" # ours", "--region=eu-west-1 # of the key", "dials\n    - --listen", newImage+" # pinned", "new # why")
}
