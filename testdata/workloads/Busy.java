import java.util.TreeMap;

/** Keeps compiled code and the collector busy. */
public class Busy {
  public static void main(String[] arguments) {
    for (long round = 0; ; round++) {
      TreeMap<String, Long> counts = new TreeMap<>();
      for (long i = 0; i < 50000; i++) {
        counts.merge(Long.toString((i + round) * 7919 % 10007), 1L, Long::sum);
      }
    }
  }
}
