// Command aws-encryption-provider is a Kubernetes KMS plugin backed by AWS KMS.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"os/user"
	"strconv"
	"syscall"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/setup"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	os.Exit(run())
}

func run() int {
	signal.Ignore(syscall.SIGPIPE) // a closed log must not end the plugin
	stderr := newLogQueue(os.Stderr)
	defer stderr.flush()

	s, problems := readSettings(os.Args[1:])
	switch {
	case s.Help:
		fmt.Print(config.Usage())
		return 0
	case s.Version:
		line := "aws-encryption-provider " + version.String()
		if fips := version.FIPS(); fips != "" {
			line += " (FIPS 140-3: " + fips + ")"
		}
		fmt.Println(line)
		return 0
	case len(problems) > 0:
		fmt.Fprintln(stderr, "aws-encryption-provider cannot start with this command line:")
		for _, p := range problems {
			fmt.Fprintln(stderr, " ", p)
		}
		return exitUsage
	}

	// Until here a signal ends the process by itself, even in a blocked write.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	level := slog.LevelInfo
	if s.Debug {
		level = slog.LevelDebug
	}
	log := slog.New(slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: level}))
	captureLibraries(log)
	if fips := version.FIPS(); fips != "" {
		log.Info("starting", "version", version.String(), "fips", fips)
		if s.RecoveryRecipientsFile != "" {
			log.Warn("check this flag", "flag", "--recovery-recipients-file", "cause", "recovery copies use age, which is outside Go's FIPS 140-3 module",
				"remedy", "remove it where only approved algorithms may protect a key")
		}
	}
	for _, w := range s.Warnings {
		log.Warn("check this flag", "flag", w.Flag, "cause", w.Cause, "remedy", w.Fix)
	}
	limitMemory(s)
	if err := serve(ctx, s, log, newRegistry(stderr.metric())); err != nil {
		log.Error("cannot serve", "error", err.Error())
		return exitFailed
	}
	log.Info("stopped")
	return 0
}

// settings are the command line, and what it names on this machine.
type settings struct {
	config.Config
	gid   int
	files setup.Files
}

func readSettings(args []string) (settings, config.Problems) {
	cfg, err := config.Parse(args)
	problems, _ := errors.AsType[config.Problems](err)
	s := settings{Config: cfg, gid: -1}

	if cfg.SocketGroup != "" {
		if s.gid, err = lookupGroup(cfg.SocketGroup); err != nil {
			problems = append(problems, config.Problem{
				Flag: "--socket-group", Cause: fmt.Sprintf("there is no group %q here", cfg.SocketGroup),
				Fix: "give its number, since a container does not see the host's /etc/group",
			})
		}
	}
	files, unread := setup.ReadFiles(cfg)
	s.files = files
	return s, append(problems, unread...)
}

func lookupGroup(group string) (int, error) {
	if gid, err := strconv.ParseUint(group, 10, 31); err == nil {
		return int(gid), nil
	}
	found, err := user.LookupGroup(group)
	if err != nil {
		return -1, err
	}
	return strconv.Atoi(found.Gid)
}
