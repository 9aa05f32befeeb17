// Package console tests the web console in headless Chromium, against the geminga binary.
//
// The tests need the build tag clients, and chromium on the PATH or named by
// GEMINGA_TEST_CHROMIUM. For work on the pages, GEMINGA_CONSOLE_SHOTS names a
// directory for screenshots, and GEMINGA_CONSOLE_FILES one whose files stand in for
// those that are built into the binary.
package console
