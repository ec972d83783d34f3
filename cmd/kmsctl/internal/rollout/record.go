package rollout

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
)

const (
	recordName = cluster.RolloutLock
	configMaps = "/api/v1/namespaces/kube-system/configmaps"
	recordKey  = "record.json"
	planKey    = plan.PlanFile + ".gz"
)

// Record is what the cluster keeps of a change, from its first stage until it
// is proven, so that any administrator can go on. It never decides where the nodes are.
type Record struct {
	PlanID  string   `json:"planID"`
	Changes []string `json:"changes"`
	// Stage is the last that was proven fit to enter, of Stages.
	Stage  int `json:"stage"`
	Stages int `json:"stages"`
	// Before are the configurations that the API servers had loaded at that time.
	Before []Load `json:"before"`
	// Plan is nil if going on takes the plan's folder.
	Plan *plan.Plan `json:"-"`
}

// Load is one reading of its configuration by an API server.
type Load struct {
	Started  float64   `json:"started"`
	Reloaded time.Time `json:"reloaded"`
}

func (l Load) isOf(s Server) bool { return l.Started == s.Started && l.Reloaded.Equal(s.Reloaded) }

func (r *Rollout) readRecord(ctx context.Context) error {
	record, err := r.API.Record(ctx)
	if record != nil && record.PlanID == node.PlanID(r.Plan) {
		r.record = record
	}
	return err
}

// saveRecord notes that a stage may begin. It replaces the record of another
// plan, whose place this one has taken by fitting the cluster as it is.
func (r *Rollout) saveRecord(ctx context.Context, stage int) error {
	if r.record != nil && r.record.Stage == stage {
		return nil
	}
	record := &Record{PlanID: node.PlanID(r.Plan), Changes: r.Plan.Changes, Stage: stage, Stages: r.last()}
	if !r.Plan.ReplacesNodes && !betraysSecret(r.Plan) {
		record.Plan = r.Plan
	}
	servers, _ := r.API.Servers(ctx) // the step itself waits for one that does not answer
	for _, s := range servers {
		record.Before = append(record.Before, Load{s.Started, s.Reloaded})
	}
	if err := r.API.SaveRecord(ctx, record); err != nil {
		return fmt.Errorf("write the ConfigMap kube-system/%s: %w", recordName, err)
	}
	r.record = record
	return nil
}

// betraysSecret reports whether a plan must stay out of the cluster. It may carry
// a credential that the user typed or, if it is of the first release, the hash of one.
func betraysSecret(p *plan.Plan) bool {
	betrays := func(f plan.File) bool {
		_, carries := plan.Conceal(f.Content, plan.Redact([]byte(f.Content)))
		return carries || strings.Contains(f.Content, "<from the node: ")
	}
	return slices.ContainsFunc(p.Stages, func(s plan.Stage) bool { return slices.ContainsFunc(s.Files(), betrays) })
}

// Record implements API.
func (c *Cluster) Record(ctx context.Context) (*Record, error) {
	var kept corev1.ConfigMap
	err := c.Get(ctx, configMaps+"/"+recordName, &kept)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the ConfigMap kube-system/%s: %w", recordName, err)
	}
	record, err := decodeRecord(kept)
	if err != nil {
		return nil, fmt.Errorf("the ConfigMap kube-system/%s is damaged (%w); delete it, and plan again from the cluster's present files", recordName, err)
	}
	return record, nil
}

func decodeRecord(kept corev1.ConfigMap) (*Record, error) {
	var record Record
	if err := json.Unmarshal([]byte(kept.Data[recordKey]), &record); err != nil || len(kept.BinaryData[planKey]) == 0 {
		return &record, err
	}
	zip, err := gzip.NewReader(bytes.NewReader(kept.BinaryData[planKey]))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(zip)
	if err != nil {
		return nil, err
	}
	record.Plan, err = plan.Parse(text)
	return &record, err
}

// SaveRecord implements API.
func (c *Cluster) SaveRecord(ctx context.Context, record *Record) error {
	if record == nil {
		return c.Delete(ctx, configMaps+"/"+recordName)
	}
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	packed := bytes.NewBuffer([]byte{})
	if record.Plan != nil {
		whole, err := record.Plan.Marshal()
		zip := gzip.NewWriter(packed)
		_, copyErr := io.Copy(zip, strings.NewReader(whole))
		if err := errors.Join(err, copyErr, zip.Close()); err != nil {
			return err
		}
	}
	kept := corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: recordName},
		Data:       map[string]string{recordKey: string(text)},
		BinaryData: map[string][]byte{planKey: packed.Bytes()},
	}
	patch, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	if err := c.Create(ctx, configMaps, &kept); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return c.Patch(ctx, configMaps+"/"+recordName, patch)
}
