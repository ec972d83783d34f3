package cluster

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const (
	startMetric     = "process_start_time_seconds"
	transformMetric = "apiserver_storage_transformation_operations_total"
	requestMetric   = "apiserver_request_total"
	statusMetric    = "apiserver_envelope_encryption_key_id_hash_status_last_timestamp_seconds"
	keyUseMetric    = "apiserver_envelope_encryption_key_id_hash_last_timestamp_seconds"
	configMetric    = "apiserver_encryption_config_controller_last_config_info"
	reloadsMetric   = "apiserver_encryption_config_controller_automatic_reloads_total"
	reloadMetric    = "apiserver_encryption_config_controller_automatic_reload_last_timestamp_seconds"
	manifestsMetric = "apiserver_manifest_admission_config_controller_last_config_info"

	toStorage   = "to_storage"
	fromStorage = "from_storage"

	// kube-apiserver polls each provider every minute. Its metrics keep those
	// that a reload has removed, which are known by their silence.
	providerSilence = 180 // seconds
)

// sizeMetrics are the names that the size of etcd's database has had.
var sizeMetrics = []string{"apiserver_storage_size_bytes", "apiserver_storage_db_total_size_in_bytes", "etcd_db_total_size_in_bytes"}

// metrics is what one scrape of a kube-apiserver says of its encryption. Times
// are in seconds, by that server's clock.
type metrics struct {
	started    float64
	serverID   string // a hash; empty until the server has a series that carries it
	configHash string
	reloaded   float64 // when it last reloaded its configuration, or 0
	reloads    int
	etcdSize   int64
	// mutatesFromFiles says that it loads mutating webhooks or policies from files, which no API lists.
	mutatesFromFiles bool

	// These are by the name of a KMS v2 provider.
	reported map[string]keyIDUse // the plugin's latest answer
	written  map[string]keyIDUse // the latest write

	transforms map[transform]float64
	created    map[string]bool // the resources of which it has created an object
}

type keyIDUse struct {
	hash string
	at   float64
}

// A transform is what kube-apiserver counts each time it encrypts or decrypts.
type transform struct {
	direction string
	resource  string // empty in releases that do not count by resource
	provider  ProviderName
}

// sameProcess reports whether two scrapes are of one run of one server.
func (m metrics) sameProcess(other metrics) bool {
	return m.started == other.started && (m.serverID == other.serverID || m.serverID == "" || other.serverID == "")
}

// byResource reports whether the server is known to count each resource apart.
func (m metrics) byResource() bool {
	for t := range m.transforms {
		if t.resource != "" {
			return true
		}
	}
	return false
}

// providersUsed returns the providers that have transformed objects of a resource at
// least n times since an earlier scrape. Where the server does not count by
// resource, every resource counts.
func (m metrics) providersUsed(earlier metrics, direction, resource string, n int) []ProviderName {
	if !m.byResource() {
		resource = ""
	}
	var providers []ProviderName
	for t, count := range m.transforms {
		if t.direction == direction && t.resource == resource && count-earlier.transforms[t] >= float64(n) {
			providers = append(providers, t.provider)
		}
	}
	slices.Sort(providers)
	return providers
}

func (m *metrics) read(r io.Reader) error {
	families, err := parseMetrics(r, append([]string{startMetric, transformMetric, requestMetric, statusMetric, keyUseMetric, configMetric, reloadsMetric, reloadMetric, manifestsMetric}, sizeMetrics...))
	if err != nil {
		return err
	}
	*m = metrics{reported: map[string]keyIDUse{}, written: map[string]keyIDUse{}, transforms: map[transform]float64{}, created: map[string]bool{}}
	var lastPoll float64
	for name, family := range families {
		for _, sample := range family.GetMetric() {
			value, label := sample.GetUntyped().GetValue(), labels(sample)
			m.serverID = cmp.Or(m.serverID, label["apiserver_id_hash"])
			keepLatest := func(uses map[string]keyIDUse) {
				if provider := label["provider_name"]; value > uses[provider].at {
					uses[provider] = keyIDUse{label["key_id_hash"], value}
				}
			}
			switch {
			case name == startMetric:
				m.started = value
			case name == configMetric:
				m.configHash = label["hash"]
			case name == reloadsMetric && label["status"] == "success":
				m.reloads = int(value)
			case name == reloadMetric && label["status"] == "success":
				m.reloaded = value
			case name == manifestsMetric && !strings.HasPrefix(label["plugin"], "Validating"):
				m.mutatesFromFiles = true
			case name == statusMetric:
				keepLatest(m.reported)
				lastPoll = max(lastPoll, value)
			case name == keyUseMetric && label["transformation_type"] == toStorage:
				keepLatest(m.written)
			case name == transformMetric:
				if provider, ok := providerOfPrefix(label["transformer_prefix"]); ok {
					m.transforms[transform{label["transformation_type"], label["resource"], provider}] += value
				}
			case name == requestMetric && label["code"] == "201" && label["dry_run"] == "" && label["subresource"] == "":
				m.created[Resource{name: label["resource"], group: label["group"]}.String()] = true
			case slices.Contains(sizeMetrics, name):
				m.etcdSize = max(m.etcdSize, int64(value))
			}
		}
	}
	maps.DeleteFunc(m.reported, func(_ string, use keyIDUse) bool { return use.at <= lastPoll-providerSilence })
	return nil
}

// parseMetrics parses only the samples of the given names, as untyped values:
// a kube-apiserver exports megabytes of others.
func parseMetrics(r io.Reader, names []string) (map[string]*dto.MetricFamily, error) {
	var kept bytes.Buffer
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		line := lines.Bytes()
		if end := bytes.IndexAny(line, "{ "); end > 0 && slices.Contains(names, string(line[:end])) {
			kept.Write(line)
			kept.WriteByte('\n')
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if kept.Len() == 0 {
		return nil, errors.New("not the metrics of a kube-apiserver")
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(&kept)
}

func labels(m *dto.Metric) map[string]string {
	values := map[string]string{}
	for _, pair := range m.GetLabel() {
		values[pair.GetName()] = pair.GetValue()
	}
	return values
}
