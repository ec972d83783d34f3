// Package finding is the report that kmsctl check and kmsctl doctor print.
package finding

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// ID names a kind of finding. Scripts depend on these.
type ID string

// What the files can show.
const (
	SocketNotMounted     ID = "socket-not-mounted"
	SocketMismatch       ID = "socket-mismatch"
	SocketPermission     ID = "socket-permission"
	KopsRole             ID = "kops-role"
	KubeadmJoinPreflight ID = "kubeadm-join-preflight"
	KMSv1Disabled        ID = "kms-v1-disabled"
	KMSv2Unsupported     ID = "kms-v2-unsupported"
	IdentityFirst        ID = "identity-first"
	PluginFlags          ID = "plugin-flags"
	HostNetwork          ID = "host-network"
	ProbePort            ID = "probe-port"
	PortClash            ID = "port-clash"
	StaticPodReference   ID = "static-pod-reference"
	UnknownField         ID = "unknown-field"
	StrayManifest        ID = "stray-manifest"
	MirrorPodAdmission   ID = "mirror-pod-admission"
	EtcdFailover         ID = "etcd-failover"
	KopsEtcdMembers      ID = "kops-etcd-members"
	ConfigRefused        ID = "config-refused"
	ResourceIgnored      ID = "resource-ignored"
	APIServerFlag        ID = "apiserver-flag"
	APIServerLiveness    ID = "apiserver-liveness"
	ReloadFileMount      ID = "reload-file-mount"
	PluginEnvironment    ID = "plugin-environment"
	AliasFailover        ID = "alias-failover"
	NotChecked           ID = "not-checked"
	Unreadable           ID = "unreadable"
)

// What only a live node can show.
const (
	Socket           ID = "socket"
	RoundTrip        ID = "round-trip"
	Health           ID = "health"
	AWSIdentity      ID = "aws-identity"
	KeyAccess        ID = "key-access"
	ClockSkew        ID = "clock-skew"
	EtcdCertificate  ID = "etcd-certificate"
	MirrorPod        ID = "mirror-pod"
	SwitchDifference ID = "switch-difference"
	StoredData       ID = "stored-data"
	SharedKEK        ID = "shared-kek"
	LeftBehind       ID = "left-behind"
)

// Severity says how sure the harm is.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // it will fail, or leave Secrets unencrypted
	Warning Severity = "warning" // it may, for example after the next upgrade
)

// ErrorIf returns Error when the harm is certain, and Warning otherwise.
func ErrorIf(certain bool) Severity {
	if certain {
		return Error
	}
	return Warning
}

// Finding is one thing that is wrong.
type Finding struct {
	ID       ID       `json:"id"`
	Severity Severity `json:"severity"`
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix"`
}

// Pass is a live test that succeeded.
type Pass struct {
	ID      ID     `json:"id"`
	Message string `json:"message"`
}

// Report collects findings. The zero Report is empty and ready.
type Report struct {
	Findings []Finding `json:"findings"`
	Passed   []Pass    `json:"passed,omitempty"`
	Notes    []string  `json:"notes,omitempty"` // what could not be checked, and what was assumed

	seen    map[Finding]bool
	noted   map[string]bool
	secrets []string
}

// Add records a finding, once.
func (r *Report) Add(id ID, severity Severity, at yamlfile.Pos, message, fix string) {
	f := Finding{id, severity, at.File, at.Line, message, fix}
	if r.seen == nil {
		r.seen = map[Finding]bool{}
	}
	if !r.seen[f] {
		r.seen[f] = true
		r.Findings = append(r.Findings, f)
	}
}

// AddFlaws records each flaw as an unknown field. The consequence says what the
// file's reader does about a field that it does not know.
func (r *Report) AddFlaws(flaws []yamlfile.Flaw, severity Severity, consequence string) {
	for _, flaw := range flaws {
		if flaw.WrongType {
			r.Add(UnknownField, Error, flaw.Pos, flaw.Cause+", so the file is refused", flaw.Fix)
		} else {
			r.Add(UnknownField, severity, flaw.Pos, flaw.Cause+"; "+consequence, flaw.Fix)
		}
	}
}

// Passf records a live test that succeeded.
func (r *Report) Passf(id ID, format string, args ...any) {
	if pass := (Pass{id, fmt.Sprintf(format, args...)}); !slices.Contains(r.Passed, pass) {
		r.Passed = append(r.Passed, pass)
	}
}

// Notef records, once, something that could not be checked or was assumed.
func (r *Report) Notef(format string, args ...any) {
	note := fmt.Sprintf(format, args...)
	if r.noted == nil {
		r.noted = map[string]bool{}
	}
	if !r.noted[note] {
		r.noted[note] = true
		r.Notes = append(r.Notes, note)
	}
}

// Hide keeps a credential out of the printed report, should a message quote it.
func (r *Report) Hide(secret string) {
	// A shorter value is no credential, and would match ordinary words.
	const shortest = 8
	if len(secret) >= shortest && !slices.Contains(r.secrets, secret) {
		r.secrets = append(r.secrets, secret)
	}
}

// Merge appends everything in other.
func (r *Report) Merge(other *Report) {
	for _, f := range other.Findings {
		r.Add(f.ID, f.Severity, yamlfile.Pos{File: f.File, Line: f.Line}, f.Message, f.Fix)
	}
	for _, pass := range other.Passed {
		r.Passf(pass.ID, "%s", pass.Message)
	}
	for _, note := range other.Notes {
		r.Notef("%s", note)
	}
	for _, secret := range other.secrets {
		r.Hide(secret)
	}
}

// Supersede is Merge, but if other has a verdict on id, that replaces the report's own.
func (r *Report) Supersede(other *Report, id ID) {
	about := func(f Finding) bool { return f.ID == id }
	if slices.ContainsFunc(other.Findings, about) || slices.ContainsFunc(other.Passed, func(p Pass) bool { return p.ID == id }) {
		r.Findings = slices.DeleteFunc(r.Findings, about)
	}
	r.Merge(other)
}

// Sort orders the findings by file and line.
func (r *Report) Sort() {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(strings.Compare(a.File, b.File), a.Line-b.Line)
	})
}

// Count returns the number of findings of a severity.
func (r *Report) Count(severity Severity) int {
	n := 0
	for _, f := range r.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

var urlPassword = regexp.MustCompile(`(://)[^/@\s]+@`)

// Redacted returns a copy that is safe to print.
func (r *Report) Redacted() Report {
	var pairs []string
	for _, secret := range r.secrets {
		pairs = append(pairs, secret, "[redacted]")
	}
	replacer := strings.NewReplacer(pairs...)
	clean := func(s string) string { return urlPassword.ReplaceAllString(replacer.Replace(s), "$1[redacted]@") }

	out := Report{Findings: []Finding{}}
	for _, f := range r.Findings {
		f.Message, f.Fix = clean(f.Message), clean(f.Fix)
		out.Findings = append(out.Findings, f)
	}
	for _, pass := range r.Passed {
		out.Passed = append(out.Passed, Pass{pass.ID, clean(pass.Message)})
	}
	for _, note := range r.Notes {
		out.Notes = append(out.Notes, clean(note))
	}
	return out
}
