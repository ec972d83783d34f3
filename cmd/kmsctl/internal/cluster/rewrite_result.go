package cluster

// MaxFailures is how many failed objects a Result names. Others are only counted.
const MaxFailures = 1000

// A Result is what a rewrite did, also when it stopped early.
type Result struct {
	Resources []Tally
	Failures  []Failure
	Survey    *Survey // the last one
	Room      *Room   // nil if it was not measured
	// Unproven says of which servers a dry run could not learn what they write with.
	Unproven []string
}

// A Tally counts outcomes. Objects is the sum of the others. Its JSON names are a promise.
type Tally struct {
	Resource   string `json:"resource"`
	Objects    int    `json:"objects"`
	Rewritten  int    `json:"rewritten"`
	Unchanged  int    `json:"unchanged"`
	Concurrent int    `json:"concurrent"`
	Deleted    int    `json:"deleted"`
	Checked    int    `json:"checked"`
	Failed     int    `json:"failed"`
}

// A Failure is an object that was not rewritten, and why.
type Failure struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Error     string `json:"error"`
}

// Total adds tallies up.
func Total(tallies []Tally) Tally {
	var sum Tally
	for _, t := range tallies {
		sum.Objects += t.Objects
		sum.Rewritten += t.Rewritten
		sum.Unchanged += t.Unchanged
		sum.Concurrent += t.Concurrent
		sum.Deleted += t.Deleted
		sum.Checked += t.Checked
		sum.Failed += t.Failed
	}
	return sum
}

func (t *Tally) add(result outcome) {
	t.Objects++
	switch result {
	case rewritten:
		t.Rewritten++
	case unchanged:
		t.Unchanged++
	case concurrent:
		t.Concurrent++
	case deleted:
		t.Deleted++
	case checked:
		t.Checked++
	case failed:
		t.Failed++
	}
}
