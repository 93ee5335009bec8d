public class Chain {
  static volatile long sink;

  static void burnLeaf() {
    long value = sink;
    for (int round = 0; round < 20000; ++round) value = value * 31 + round;
    sink = value;
  }

  static void burnMiddle() {
    burnLeaf();
    ++sink;
  }

  static void tick() {
    for (int count = 0; count < 10; ++count) burnMiddle();
  }

  public static void main(String[] arguments) {
    for (int count = 0; count < 3000; ++count) tick();
    System.out.println("ready");
    while (true) tick();
  }
}
