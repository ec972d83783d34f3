package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/version"
)

// Version returns the release of the API server that answers, such as v1.34.3.
func (c *Cluster) Version(ctx context.Context) (string, error) {
	var info version.Info
	err := c.api.call(ctx, get("/version", &info))
	return info.GitVersion, err
}
