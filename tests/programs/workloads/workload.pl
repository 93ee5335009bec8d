# Threads that share a queue and a lock, and forks that answer through pipes.
use strict;
use warnings;
use threads;
use threads::shared;
use Thread::Queue;

my $scale = shift;
my $total : shared = 0;
my $queue = Thread::Queue->new(1 .. 60 * $scale);
$queue->end;

sub words {
    my %seen = map { ("word$_" x ($_ % 7 + 1)) => 1 } 1 .. 300 + shift() % 100;
    return scalar grep { /d\d*7/ } sort keys %seen;
}

my @workers = map {
    threads->create(sub {
        while (defined(my $job = $queue->dequeue)) { my $count = words($job); lock $total; $total += $count }
    })
} 1 .. 3;
$_->join for @workers;
print "$total\n";

for my $job (1 .. 5 * $scale) {
    my $child = open(my $answer, '-|') // die "fork: $!";
    if (!$child) { print words($job); exit $job % 3 }
    my $count = <$answer>;
    close $answer;
    print "$count $?\n";
}
