package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

func (s *stager) editKops(spec yamlfile.Draft, stage *stageFiles) error {
	changed, dropped := s.embedded(stage)
	spec.DeleteItems("fileAssets", func(asset yamlfile.Node) bool { return slices.Contains(dropped, deployment.KopsAssetPath(asset)) })
	for _, f := range changed {
		for _, held := range s.Today.Installer.Files {
			if held.Path == f.Path && held.Group != "" {
				return fmt.Errorf("the instance group %s has its own %s, which would override a stage's; first move that file asset into the Cluster", held.Group, f.Path)
			}
		}
		assets := spec.Items("fileAssets")
		if i := slices.IndexFunc(assets, func(asset yamlfile.Draft) bool { return deployment.KopsAssetPath(asset.Read()) == f.Path }); i >= 0 {
			assets[i].Set("content", yamlfile.Text(f.content)).Delete("isBase64")
			continue
		}
		asset := yamlfile.Map("name", plan.FreeName(f.Asset, spec.Read().Get("fileAssets")), "path", f.Path)
		for _, role := range s.KopsRoles() {
			asset.Append("roles", yamlfile.Text(role))
		}
		spec.Append("fileAssets", asset.Set("content", yamlfile.Text(f.content)))
	}
	if !s.embedsConfig() {
		spec.Set("encryptionConfig", yamlfile.True())
	}
	if stage.edit.DropKMSv1Gate {
		spec.At("kubeAPIServer", "featureGates").Delete("KMSv1")
	}

	if !s.grantsMore {
		return nil
	}
	for _, key := range s.KopsPolicyKeys() {
		text, err := withStatements(spec.Read().Get("additionalPolicies", key).Text(), s.NodePolicy)
		if err != nil {
			return fmt.Errorf("additionalPolicies.%s is not a JSON list of statements: %w", key, err)
		}
		spec.At("additionalPolicies").Set(key, yamlfile.Text(text))
	}
	return nil
}

// withStatements returns a list of IAM statements with the wanted ones that it lacks. It removes none.
func withStatements(list string, wanted Policy) (string, error) {
	var statements []json.RawMessage
	if strings.TrimSpace(list) != "" {
		if err := json.Unmarshal([]byte(list), &statements); err != nil {
			return "", err
		}
	}
	for _, s := range wanted.Statement {
		held := slices.ContainsFunc(statements, func(raw json.RawMessage) bool {
			var other Statement
			decoder := json.NewDecoder(bytes.NewReader(raw))
			decoder.DisallowUnknownFields()
			return decoder.Decode(&other) == nil && other.covers(s)
		})
		if !held {
			text, _ := json.Marshal(s) // it holds only strings
			statements = append(statements, text)
		}
	}
	return terminal.ASCIIJSON(statements)
}
