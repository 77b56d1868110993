"""What each scheme's classes are about, in plain words."""

from nightmill.tasks.borrowing.inputs.callnumbers import Scheme

SCHEME_NAMES: dict[Scheme, str] = {
    "clc": "Chinese Library Classification",
    "lcc": "Library of Congress Classification",
    "dewey": "Dewey Decimal Classification",
    "kdc": "Korean Decimal Classification",
    "ndc": "Nippon Decimal Classification",
    "ccl": "New Classification Scheme for Chinese Libraries",
}
_LISTS: dict[Scheme, str] = {
    "clc": """A Marxism 马列主义; B Philosophy and religion 哲学宗教; C Social sciences 社科总论;
        D Politics and law 政治法律; E Military affairs 军事; F Economics 经济;
        G Culture, education and sport 文教体育; H Languages 语言文字; I Literature 文学;
        J Arts 艺术; K History and geography 历史地理; N Natural sciences 自然科学总论;
        O Mathematics, physics and chemistry 数理化; P Astronomy and earth sciences 天文地球;
        Q Biology 生物; R Medicine 医药卫生; S Agriculture 农业; T Technology 工业技术;
        U Transport 交通运输; V Aviation and space 航空航天; X Environment and safety 环境安全;
        Z General works 综合; TB General engineering 一般工业; TD Mining 矿业;
        TE Oil and gas 石油天然气; TF Metallurgy 冶金; TG Metalworking 金属工艺;
        TH Machinery and instruments 机械仪表; TJ Weapons 武器; TK Energy and power 能源动力;
        TL Nuclear technology 原子能; TM Electrical engineering 电工;
        TN Electronics and communications 电子通信; TP Computing and automation 计算机与自动化;
        TQ Chemical industry 化工; TS Light industry 轻工业; TU Building 建筑;
        TV Water engineering 水利; H1 Chinese 汉语; H3 Common foreign languages 常用外语;
        I2 Chinese literature 中国文学; K2 Chinese history 中国史; O1 Mathematics 数学;
        O4 Physics 物理; O6 Chemistry 化学""",
    "lcc": """A General works; B Philosophy, psychology and religion; C Archaeology and biography;
        D World history; E History of the Americas; F Local history of the Americas;
        G Geography, anthropology and sport; H Social sciences; J Politics; K Law; L Education;
        M Music; N Fine arts; P Language and literature; Q Science; R Medicine; S Agriculture;
        T Technology; U Military science; V Naval science; Z Books and libraries; BF Psychology;
        BL Religions; DA British history; DS Asian history; GN Anthropology; GV Sport and leisure;
        HA Statistics; HB Economic theory; HD Industry and labour; HF Commerce; HG Finance;
        HM Sociology; HQ Family and gender; HV Welfare and crime; NA Architecture; ND Painting;
        PA Greek and Latin; PE English language; PN General literature, drama and film;
        PQ Romance literatures; PR English literature; PS American literature;
        PT Germanic literatures; PZ Fiction and children's books; QA Mathematics and computing;
        QB Astronomy; QC Physics; QD Chemistry; QE Geology; QH Biology; QK Botany; QL Zoology;
        QP Physiology; RT Nursing; TA General and civil engineering; TD Environmental engineering;
        TH Building; TJ Mechanical engineering; TK Electrical engineering; TL Vehicles and aircraft;
        TP Chemical technology; TR Photography; TS Manufacturing; TX Home and cookery""",
    "dewey": """0 Computing and general works; 1 Philosophy and psychology; 2 Religion;
        3 Social sciences; 4 Languages; 5 Science; 6 Technology; 7 Arts and sport; 8 Literature;
        9 History and geography; 004 Computing; 005 Programming; 15 Psychology; 32 Politics;
        33 Economics; 34 Law; 37 Education; 51 Mathematics; 53 Physics; 54 Chemistry; 57 Biology;
        61 Medicine; 62 Engineering; 64 Home and cookery; 65 Management; 78 Music; 79 Sport and
        entertainment; 81 American literature; 82 English literature; 91 Geography and travel""",
    "kdc": """0 General works; 1 Philosophy; 2 Religion; 3 Social sciences; 4 Natural sciences;
        5 Technology; 6 Arts; 7 Languages; 8 Literature; 9 History""",
    "ndc": """0 General works; 1 Philosophy and religion; 2 History; 3 Social sciences;
        4 Natural sciences; 5 Technology; 6 Industry and commerce; 7 Arts; 8 Languages;
        9 Literature""",
    "ccl": """0 General works; 1 Philosophy; 2 Religion; 3 Natural sciences; 4 Applied sciences;
        5 Social sciences; 6 Chinese history and geography; 7 World history and geography;
        8 Language and literature; 9 Arts""",
}
SUBJECTS = {
    scheme: {code: " ".join(words) for code, *words in map(str.split, listed.split(";"))}
    for scheme, listed in _LISTS.items()
}


def subject(code: str, scheme: Scheme, depth: int) -> str:
    """A class finer than those listed is named as a part of the nearest."""
    is_decimal = code[0].isdigit()
    code = code.replace(".", "")[:depth] if is_decimal else code
    known = max(filter(code.startswith, SUBJECTS[scheme]), key=len)
    return SUBJECTS[scheme][known] + ("" if known == code else " (part)")
