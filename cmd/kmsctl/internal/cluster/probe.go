package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"
)

// ProbeName is the name of the throw-away object. It is fixed, so that a role can
// allow the deletion of nothing else, and a run clears what a killed run left.
const ProbeName = "kmsctl-write-probe"

const (
	// markerRequests is how many like requests stand out from a server's other traffic.
	markerRequests = 16
	// maxObservations bounds the tries when other traffic hides the answer all the same.
	maxObservations = 3

	probeTimeout = 30 * time.Second
)

// Probeable are the resources of which an empty object is valid and sets nothing off.
var Probeable = []string{"secrets", "configmaps"}

// probe has each server whose counters prove nothing encrypt a throw-away object.
// Its error is one that would meet any write.
func (c *Cluster) probe(ctx context.Context, s *Survey, res Resource, namespace string) error {
	if len(s.unproven(res)) == 0 {
		return nil
	}
	obstacles := map[*Server]error{}
	denied := c.checkProbeAccess(ctx, res, namespace)
	for try := 0; denied == nil && try < maxObservations; try++ {
		var wg sync.WaitGroup
		// The servers write in turn, since one may not read what another wrote.
		for _, server := range s.unproven(res) {
			if obstacles[server] != nil {
				continue
			}
			n, before := 1, server.metrics
			if !before.byResource() {
				// Other resources' writes count too, so the time between the two scrapes is kept short.
				if before, obstacles[server] = server.scrape(ctx); obstacles[server] != nil {
					continue
				}
				n = markerRequests
			}
			if obstacles[server] = c.writeProbe(ctx, server.client, res, namespace, n, func() {}); obstacles[server] == nil {
				wg.Go(func() { server.observeWriter(ctx, before, toStorage, res, n, ByProbe) })
			}
		}
		wg.Wait()
	}
	for _, server := range s.unproven(res) {
		err := errors.Join(denied, obstacles[server])
		if outOfSpace(err) {
			return errOutOfSpace
		}
		if err == nil {
			err = errors.New("its metrics did not show the throw-away object")
		}
		w := server.writer(res.String())
		w.obstacle = err.Error()
		server.setWriter(w)
	}
	return nil
}

func (c *Cluster) checkProbeAccess(ctx context.Context, res Resource, namespace string) error {
	if !slices.Contains(Probeable, res.String()) {
		return errors.New("a throw-away object is made only for secrets and configmaps")
	}
	for verb, name := range map[string]string{"create": "", "delete": ProbeName} {
		if allowed, _ := c.may(ctx, verb, res, namespace, name); !allowed {
			return fmt.Errorf("that needs a throw-away object, and so the right to create %s in %s and to delete the one named %s", res, namespace, ProbeName)
		}
	}
	return nil
}

// WithProbe calls do while a throw-away object is stored, if one of the resources
// allows that. The object shows in etcd which key id is behind a server's hash.
func (c *Cluster) WithProbe(ctx context.Context, resources []Resource, do func()) {
	do = sync.OnceFunc(do)
	if i := slices.IndexFunc(resources, func(res Resource) bool { return slices.Contains(Probeable, res.String()) }); i >= 0 {
		_ = c.writeProbe(ctx, c.api.client, resources[i], systemNamespace, 1, do) // the key id then stays unknown
	}
	do()
}

// writeProbe has a server encrypt the throw-away object n times, calls stored, and deletes the
// object. It is stored once: a server encrypts before etcd tells it that a name is taken.
func (c *Cluster) writeProbe(ctx context.Context, server *client, res Resource, namespace string, n int, stored func()) error {
	// An interruption must not leave the object behind.
	send := func(to *client, r request) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
		defer cancel()
		return to.once(ctx, r)
	}
	var err error
	for i := 0; i < n && err == nil; i++ {
		err = send(server, request{method: http.MethodPost, path: res.path(namespace), body: `{"metadata":{"name":"` + ProbeName + `"}}`})
		if r, ok := refused(err, http.StatusConflict); ok && r.status.Reason == "AlreadyExists" {
			err = nil
		}
	}
	if err == nil {
		stored()
	}
	remove := request{method: http.MethodDelete, path: res.path(namespace) + "/" + ProbeName}
	deleteErr := send(server, remove)
	if _, gone := refused(deleteErr, http.StatusNotFound); deleteErr != nil && !gone && err == nil && send(c.api.client, remove) != nil {
		c.warn(fmt.Sprintf("could not delete the empty throw-away object (%v); run: %s -n %s delete %s %s", deleteErr, c.kubectl, namespace, res, ProbeName))
	}
	if err != nil {
		return fmt.Errorf("it refused the throw-away object: %w", err)
	}
	return nil
}
