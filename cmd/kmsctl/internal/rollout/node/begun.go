package node

import (
	"crypto/sha256"
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
)

// begunPath holds the Fingerprint of the last plan in which this node took a step.
// Whoever can write a ConfigMap can change the cluster's copy of a plan, and only root this.
const begunPath = stateDir + "/last-plan"

// Fingerprint is a digest that no other plan can be made to have.
func Fingerprint(p *plan.Plan) string {
	text, _ := p.Marshal() // it holds nothing that JSON cannot
	return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}

func (h Host) noteBegun(p *plan.Plan) error {
	return h.Write(plan.File{Path: begunPath, Mode: "0600"}, []byte(Fingerprint(p)))
}

func (h Host) lastBegun() (string, error) {
	file, err := h.Read(begunPath)
	return string(file.data()), err
}
