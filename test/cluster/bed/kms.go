//go:build e2e && linux

package bed

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

// Region is where the cluster's keys are.
const Region = "eu-west-1"

const kmsAddress = workstationIP + ":4566"

// awsEnv is given to every process on the workstation, on the nodes and in their pods.
var awsEnv = []string{
	"AWS_EC2_METADATA_DISABLED=true",
	"AWS_ACCESS_KEY_ID=test",
	"AWS_SECRET_ACCESS_KEY=test",
	"AWS_ENDPOINT_URL=http://" + kmsAddress,
	"AWS_ENDPOINT_URL_STS=http://" + kmsAddress,
}

// Variables are assignments of what the documentation's commands leave to the reader.
func Variables() []string {
	const role = "arn:aws:iam::111122223333:role/"
	return []string{"CONTEXT=" + Context, "ADMIN_ROLE_ARN=" + role + "admin", "NODE_ROLE_ARN=" + role + "node", "OPERATOR_ROLE_ARN=" + role + "operator"}
}

// NewKey makes a key that everyone may use, and returns its ARN.
func (c *Cluster) NewKey() string { return c.KMS.CreateKey(Region) }

func (c *Cluster) serveKMS() {
	server := &http.Server{Handler: &keyAdmin{kms: c.KMS, arns: map[string]string{}}, ReadHeaderTimeout: time.Minute}
	c.t.Cleanup(func() { server.Close() })
	listener := c.Listen(kmsAddress)
	go func() { _ = server.Serve(listener) }() // It ends only when closed.
}

// keyAdmin adds to the emulator the calls with which the AWS CLI makes a key in
// Region, names it and disables it. It accepts a policy and enforces none.
type keyAdmin struct {
	kms *kmsemu.Server

	mu      sync.Mutex
	arns    map[string]string // by key id
	aliases []alias
}

type alias struct {
	Name  string `json:"AliasName"`
	KeyID string `json:"TargetKeyId"`
}

type adminRequest struct {
	KeyID       string `json:"KeyId"`
	AliasName   string
	TargetKeyID string `json:"TargetKeyId"`
}

type keyMetadata struct {
	Arn   string
	KeyID string `json:"KeyId"`
}

type adminAnswer struct {
	KeyMetadata keyMetadata `json:",omitzero"`
	Aliases     []alias     `json:",omitzero"`
	Error       string      `json:"__type,omitzero"`
}

func (a *keyAdmin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch action := strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "TrentService."); action {
	case "CreateKey", "ListAliases", "CreateAlias", "DisableKey", "EnableKey", "EnableKeyRotation", "PutKeyPolicy":
		var request adminRequest
		answer := adminAnswer{Error: "SerializationException"}
		if json.NewDecoder(r.Body).Decode(&request) == nil {
			answer = a.answer(action, request)
		}
		w.Header().Set("Content-Type", "application/x-amz-json-1.1")
		if answer.Error != "" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_ = json.NewEncoder(w).Encode(answer) // The caller may have left.
	default:
		a.kms.Handler().ServeHTTP(w, r)
	}
}

func (a *keyAdmin) answer(action string, request adminRequest) adminAnswer {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch action {
	case "CreateKey":
		arn := a.kms.CreateKey(Region)
		a.arns[path.Base(arn)] = arn
		return adminAnswer{KeyMetadata: keyMetadata{arn, path.Base(arn)}}
	case "ListAliases":
		return adminAnswer{Aliases: append([]alias{}, a.aliases...)}
	}

	arn, known := a.arns[path.Base(request.KeyID+request.TargetKeyID)]
	if !known {
		return adminAnswer{Error: "NotFoundException"}
	}
	switch action {
	case "CreateAlias":
		a.kms.SetAlias(request.AliasName, arn)
		a.aliases = append(a.aliases, alias{request.AliasName, path.Base(arn)})
	case "DisableKey":
		a.kms.SetState(arn, kmsemu.Disabled)
	case "EnableKey":
		a.kms.SetState(arn, kmsemu.Enabled)
	}
	return adminAnswer{}
}
