package census

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyname"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// maxSlips is how many wrong characters still count as a slip of the hand.
// Key ids are random, so two real ones never come this close.
const maxSlips = 2

// Proof is the verdict on one claim.
type Proof struct {
	Claim      string     `json:"claim"`
	Proven     bool       `json:"proven"`
	Obstacles  []Obstacle `json:"obstacles"`
	NotCovered []string   `json:"notCovered"`
	// Warning stands in for a claim that is not proven, which a hasty reader might take as true.
	Warning string `json:"-"`
}

// Obstacle is a set of objects that contradict a claim, or that might.
type Obstacle struct {
	Reason   string   `json:"reason"`
	Count    int      `json:"count"`
	Examples []string `json:"examples,omitempty"`
}

// ParseKey is stricter than the daemon, where KMS would catch a bad id. Here
// one would match nothing, and so pass as unused.
func ParseKey(flag string) (keyname.Name, error) {
	key, err := keyid.Key(usertext.Tidy(flag))
	switch {
	case err != nil:
		return key, err
	case key.IsAlias():
		return key, fmt.Errorf("%s is an alias, which can move; give the key's ARN, from 'aws kms describe-key --key-id %[1]s'", key)
	case !isKeyID(key.ID):
		return key, fmt.Errorf("%q is not a whole key id, which is a UUID or mrk- and 32 hex digits; copy the ARN again", key.ID)
	}
	return key, nil
}

// ParseResources tidies the resources of a flag for ProveEncrypted and ProveKey.
func ParseResources(flag []string) []string {
	return strings.Fields(strings.ToLower(strings.Join(usertext.TidyList(flag), " ")))
}

func isKeyID(id string) bool {
	_, err := keyname.Parse(id)
	return err == nil
}

// ProveUnused proves that no object needs key.
func (c *Census) ProveUnused(key keyname.Name) Proof {
	obstacles := c.keys.unknownWithin(everything)
	for name, t := range c.keys.known.within(everything) {
		// Only ids are compared, so a wrong account or region hides nothing.
		switch n := slips(key.ID, c.keys.name(name).ID); {
		case n == 0:
			obstacles.add("encrypted under "+name, t)
		case n <= maxSlips:
			obstacles.add("encrypted under "+name+", which looks like the key that was meant; check for a typing mistake", t)
		}
	}
	return c.concludeForAllOfEtcd(obstacles, Proof{
		Claim:   "no object needs " + key.String(),
		Warning: "keep " + key.String() + "; stored objects may still need it",
		NotCovered: []string{
			"older backups, which still need the key",
			"an API server that still writes under the key; confirm first that every API server's key id has moved",
			"other clusters, and anything else that uses the key",
		},
	})
}

func slips(a, b string) int {
	if len(a) != len(b) {
		return max(len(a), len(b))
	}
	a, b = strings.ToLower(a), strings.ToLower(b)
	n := 0
	for i := range len(a) {
		if a[i] != b[i] {
			n++
		}
	}
	return n
}

// ProveFormat proves that every KMS-encrypted object is in one format. The
// envelope needs at least one such object. The direct format does not, since it
// asks whether kubernetes-sigs/aws-encryption-provider can read them all.
func (c *Census) ProveFormat(want string) Proof {
	obstacles := tallies{}
	for format, t := range c.formats.within(everything) {
		if format != want {
			obstacles.add("in the "+format+" format", t)
		}
	}
	if want == ciphertext.Envelope.String() && !c.has(func(class Class) bool { return class.Provider.IsKMS() }) {
		obstacles.add("no object is encrypted through KMS; put the kms provider first, and run 'kmsctl migrate --context CLUSTER'", tally{})
	}
	return c.concludeForAllOfEtcd(obstacles, Proof{
		Claim:   "every KMS-encrypted object is in the " + want + " format",
		Warning: "do not rely on the stored objects being in the " + want + " format",
		NotCovered: []string{
			"older backups, which keep their format",
			"an API server that still writes another format; confirm first that every plugin has --format=" + want + " and every API server's key id has moved",
		},
	})
}

const (
	futureWrites = "what the API servers write next, which 'kmsctl status' shows"
	readability  = "whether each object opens, which 'kmsctl repair' shows"
)

// ProveEncrypted proves that each of the resources has objects, and none in
// plaintext. They are named as in an EncryptionConfiguration, or as in Groups.
func (c *Census) ProveEncrypted(resources []string) Proof {
	covers, obstacles := c.scopeOf(resources)
	for class, t := range c.groups {
		if covers(class.Resource) && class.Provider == encconfig.Identity {
			obstacles.add("stored in plaintext", t)
		}
	}
	names := strings.Join(resources, ", ")
	return c.conclude(covers, obstacles, Proof{
		Claim: "every object of " + names + " is encrypted", Warning: names + " may be stored in plaintext",
		NotCovered: []string{"old revisions and older backups", futureWrites, readability},
	})
}

// ProveKey is ProveEncrypted, where only KMS and that key count.
func (c *Census) ProveKey(key keyname.Name, resources []string) Proof {
	covers, obstacles := c.scopeOf(resources)
	maps.Copy(obstacles, c.keys.unknownWithin(covers))
	for class, t := range c.groups {
		switch {
		case !covers(class.Resource) || class.Provider.IsKMS() || class.Format == UnknownFormat:
		case class.Provider == encconfig.Identity:
			obstacles.add("stored in plaintext", t)
		default:
			obstacles.add("encrypted by "+string(class.Provider)+", and not through KMS", t)
		}
	}
	for name, t := range c.keys.known.within(covers) {
		if !keyname.Same(key, c.keys.name(name)) {
			obstacles.add("encrypted under "+name, t)
		}
	}
	names := strings.Join(resources, ", ")
	return c.conclude(covers, obstacles, Proof{
		Claim: "every object of " + names + " is encrypted under " + key.String(), Warning: names + " may be stored without " + key.String(),
		NotCovered: []string{"old revisions and older backups", futureWrites, readability},
	})
}

// Covers reports whether one of entries, as ProveEncrypted takes them, stands for
// the resource of a Group.
func Covers(entries []string, resource string) bool {
	if resource == "" || (stored.Key{Resource: resource}).Internal() {
		return false
	}
	full, known := object.ResourceOf(resource)
	return slices.ContainsFunc(entries, func(entry string) bool {
		// etcd's keys do not give the group of a later release's own resource, so it may be in any built-in one.
		if _, group, _ := strings.Cut(entry, "."); !known && object.IsBuiltInGroup(group) {
			full.Group = group
		}
		return entry == resource || entry == "*" || encconfig.Covers([]string{entry}, full, encconfig.Newest)
	})
}

// scopeOf returns the scope of some resources, and an obstacle for each that has no object.
func (c *Census) scopeOf(resources []string) (scope, tallies) {
	obstacles := tallies{}
	if len(resources) == 0 {
		obstacles.add("no resource was named", tally{})
	}
	for _, entry := range resources {
		if !c.has(func(class Class) bool { return Covers([]string{entry}, class.Resource) }) {
			obstacles.add(fmt.Sprintf("no object of %q is stored, so there is no evidence; name a resource in the plural, as in secrets or widgets.example.com", entry), tally{})
		}
	}
	return func(resource string) bool { return Covers(resources, resource) }, obstacles
}

// concludeForAllOfEtcd is conclude for a claim that no prefix limits.
func (c *Census) concludeForAllOfEtcd(obstacles tallies, p Proof) Proof {
	if !c.store.ReadAll() {
		obstacles.add("only the keys under "+string(c.store.Prefix)+" were read, and this claim is about all of etcd; "+
			"use a client certificate that may read every key, or a snapshot", tally{})
	}
	return c.conclude(everything, obstacles, p)
}

// conclude adds what stands in the way of any proof, and gives the verdict.
func (c *Census) conclude(covers scope, obstacles tallies, p Proof) Proof {
	for reason, t := range c.unparsed.within(covers) {
		obstacles.add("unparsed: "+reason, t)
	}
	// An etcd for events alone has neither.
	if !c.has(func(class Class) bool { return class.Resource == "namespaces" || class.Resource == "secrets" }) {
		obstacles.add("there is no Namespace or Secret under "+string(c.store.Prefix)+
			", so this is not a cluster's main etcd, or --etcd-prefix is wrong", tally{})
	}
	if c.doubt != nil {
		obstacles.add(c.doubt.Error(), tally{})
	}
	p.NotCovered = append(p.NotCovered, c.NotCovered()...)
	p.Obstacles = []Obstacle{}
	return p.with(obstacles)
}

// with returns p with more obstacles, and its verdict.
func (p Proof) with(obstacles tallies) Proof {
	for _, reason := range slices.Sorted(maps.Keys(obstacles)) {
		p.Obstacles = append(p.Obstacles, Obstacle{reason, obstacles[reason].count, obstacles[reason].examples})
	}
	p.Proven = len(p.Obstacles) == 0
	return p
}

// NotCovered says what no proof from this census can speak for.
func (c *Census) NotCovered() []string { return c.store.NotCovered() }
