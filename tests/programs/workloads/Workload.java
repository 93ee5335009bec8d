import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** Hot code, garbage, contended monitors and a child process, and the faults that the JVM traps. */
public class Workload {
  private static long total;

  private static int churn(int seed) {
    TreeMap<String, int[]> items = new TreeMap<>();
    for (int key = 0; key < 5000; ++key) items.put(seed + ":" + key, new int[key % 50]);
    synchronized (Workload.class) {
      for (int[] item : items.values()) total += item.length;
    }
    try {
      return items.get(seed % 9 == 0 ? "absent" : seed + ":77").length;
    } catch (NullPointerException expected) {
      return -1;
    }
  }

  private static int descend(int depth) {
    return descend(depth + 1) + 1;
  }

  public static void main(String[] arguments) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(4);
    List<Future<Integer>> results = new ArrayList<>();
    for (int job = 0; job < 100 * Integer.parseInt(arguments[0]); ++job) {
      int seed = job;
      results.add(pool.submit(() -> churn(seed)));
    }
    for (int round = 0; round < 50; ++round) {
      try {
        descend(0);
      } catch (StackOverflowError expected) {
        System.out.print('.');
      }
    }
    long sum = 0;
    for (Future<Integer> result : results) sum += result.get();
    pool.shutdown();
    System.out.println(sum + " " + total + " " + new ProcessBuilder("false").start().waitFor());
  }
}
